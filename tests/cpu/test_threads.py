"""Inputs large enough that the host kernels use several threads."""

from concurrent.futures import ThreadPoolExecutor

import pytest
import torch

from torch_specops.bench import BUILDERS, SyntheticData

# Many requests for the ops that do little for each, and wide rows for the others.
MANY = ("append_tokens_", "grammar_reject_drafts", "grammar_invalid_drafts", "check_stop")


def build(name):
    data, batch = (SyntheticData(64, 5, 16), 9000) if name in MANY else (SyntheticData(2100, 5, 4096), 64)
    if name == "apply_min_tokens_":
        data, batch = SyntheticData(64, 5, 16), 1000
    return BUILDERS[name](data, batch, "cpu", torch.float32)


def outcome(workload):
    run, reset = workload.ours()
    reset()
    results = run()
    return [tensor.clone() for tensor in workload.written_tensors().values()] if results is None else results


@pytest.mark.parametrize("name", BUILDERS)
def test_any_thread_count_and_concurrent_callers_give_one_result(name, set_threads):
    set_threads(1)
    workload = build(name)
    expected = outcome(workload)
    workload.reset()

    def with_threads(threads):
        torch.set_num_threads(threads)
        own = workload.to("cpu", torch.float32)
        return [outcome(own) for _ in range(2)]

    with ThreadPoolExecutor(3) as pool:
        for results in pool.map(with_threads, (1, 2, 3)):
            torch.testing.assert_close(results, [expected] * 2, rtol=0, atol=0)


def test_the_first_wrong_request_is_named_with_any_thread_count(set_threads):
    workload = build("check_stop")
    workload.args["num_new"][4000:] = 99
    for threads in (1, 3):
        set_threads(threads)
        with pytest.raises(ValueError, match=r"num_new\[4000\]"):
            workload.ours().run()
