"""What the shared suite leaves out: graphs, streams and offsets past 2**31. On the CPU nothing is captured."""

import pytest
import torch

from tests.ops.calls import as_tensors
from tests.ops.catalogue import VALID
from torch_specops import reference
from torch_specops.bench import BUILDERS, SyntheticData
from torch_specops.bench.timing import captured
from torch_specops.ops._written import tensors_in
from torch_specops.testing.calls import written_by

ops = torch.ops.specops


def results_of(library, op, args):
    returned = getattr(library, op)(**args)
    return [args[name] for name in written_by(op)] or returned


def assert_as_reference(op, got):
    expected = results_of(reference, op, as_tensors(VALID[op], "cpu"))
    torch.testing.assert_close(got, expected, check_device=False)


@pytest.fixture
def gpu(device):
    if device.type != "cuda":
        pytest.skip("needs --device cuda")
    return device


@pytest.mark.parametrize("op", VALID)
def test_a_replayed_op_gives_the_references_results(op, device):
    args = as_tensors(VALID[op], device)
    saved = {name: tensor.clone() for name, tensor in tensors_in(args).items()}
    replay = captured(lambda: results_of(ops, op, args), device)
    for name, value in saved.items():
        tensors_in(args)[name].copy_(value)
    assert_as_reference(op, replay())


def test_a_replayed_step_follows_its_buffers(device):
    data = SyntheticData(vocab=320, num_drafts=2, history_length=40)
    first = BUILDERS["decode_step_, everything"](data, 2, device, torch.bfloat16).args
    top_n = first.pop("top_n")
    second = first | {"seeds": first["seeds"] + 100, "lengths": first["lengths"] - 9, "cu_rows": first["cu_rows"] // 2}
    buffers = {name: value.clone() for name, value in first.items()}
    replay = captured(lambda: ops.decode_step_(**buffers, top_n=top_n), device)
    for state in (first, second):
        for name, value in state.items():
            buffers[name].copy_(value)
        expected = {name: value.to("cpu", copy=True) for name, value in state.items()}
        torch.testing.assert_close(replay(), reference.decode_step_(**expected, top_n=top_n), check_device=False)
        torch.testing.assert_close(buffers, expected, check_device=False, rtol=0, atol=0)


def far_apart(tensor):
    """The same values, with the last row past element 2**31. The memory between the rows is never touched."""
    stride = (2**31 // (len(tensor) - 1) // 16 + 1) * 16 if len(tensor) > 2 else 2**31 - 1
    spread = torch.empty_strided(tensor.shape, (stride, *tensor.stride()[1:]), dtype=tensor.dtype, device=tensor.device)
    return spread.copy_(tensor)


@pytest.mark.parametrize(
    ("op", "name"), [(op, name) for op in VALID for name in ("logits", "logprobs", "tokens") if name in VALID[op]]
)
def test_rows_past_two_to_the_31(op, name, device):
    args = as_tensors(VALID[op], device)
    args[name] = far_apart(args[name])
    assert_as_reference(op, results_of(ops, op, args))


def test_logits_with_more_than_two_to_the_31_elements(device):
    """Each row is a request of its own, with its peak at another token. The interpreter gets a small stand-in."""
    rows, vocab = (14_200, 151_936) if device.type == "cuda" else (3, 40)
    requests = torch.arange(rows, device=device)
    peaks, cu_rows, zeros = (requests * 7 + 9) % vocab, torch.arange(rows + 1, device=device), 0 * requests
    logits = torch.zeros(rows, vocab, dtype=torch.bfloat16, device=device)
    logits[requests, peaks] = 64.0
    temperature = torch.ones(rows, device=device)
    no_drafts = requests.new_empty(rows, 0)
    assert torch.equal(
        ops.verify_drafts(logits, cu_rows, no_drafts, temperature, requests, zeros)[0][:, 0], peaks.int()
    )
    assert torch.equal(ops.token_logprobs(logits, cu_rows, zeros[:, None], 1)[2].flatten(), peaks.int())
    ops.apply_top_k_top_p_(logits, cu_rows, temperature, top_k=zeros + 1)
    assert torch.equal(logits.isfinite().sum(1, dtype=torch.int32), zeros.int() + 1)
    assert logits[requests, peaks].eq(64).all()
    ops.apply_allowed_tokens_(logits, cu_rows, (peaks[:, None] + 1) % vocab)
    assert logits.isneginf().all()


@pytest.mark.parametrize("op", VALID)
def test_no_op_waits_and_each_follows_the_current_stream(op, gpu):
    final = as_tensors(VALID[op], gpu)
    results_of(ops, op, as_tensors(VALID[op], gpu))
    args = {name: torch.zeros_like(value) if torch.is_tensor(value) else value for name, value in final.items()}
    torch.cuda.synchronize()
    with torch.cuda.stream(torch.cuda.Stream()):
        # A kernel on any other stream would run before its arguments are filled.
        torch.cuda._sleep(10**8)
        for name in filter(lambda name: torch.is_tensor(args[name]), args):
            args[name].copy_(final[name])
        torch.cuda.set_sync_debug_mode("error")
        try:
            got = results_of(ops, op, args)
        finally:
            torch.cuda.set_sync_debug_mode("default")
    torch.cuda.synchronize()
    assert_as_reference(op, got)


@pytest.mark.parametrize("op", VALID)
def test_tensors_on_another_device_than_the_current(op, gpu):
    if torch.cuda.device_count() < 2:
        pytest.skip("needs two GPUs")
    with torch.cuda.device(0):
        assert_as_reference(op, results_of(ops, op, as_tensors(VALID[op], "cuda:1")))
