"""The fused step against the separate ops, the roofline and vLLM's sampler; and a tree against a chain."""

import statistics
from collections.abc import Callable
from functools import partial

import torch

from benchmarks.contests import require_same
from benchmarks.engines.vllm_sampler import sample_every_row
from benchmarks.peers import DTYPES
from benchmarks.real_data import RealData
from benchmarks.separate import separate_step
from benchmarks.table import Table, median
from torch_specops.bench import BUILDERS, Contender, SyntheticData, Workload, ratio, time_interleaved

CPU = torch.device("cpu")
CASES = {
    "controls": "Grammar, penalties, top-k and top-p",
    "logprobs": "The same, with the top 5 logprobs",
    "top-p": "Top-p alone",
    "rejected": "The first, with the first draft rejected",
}


def _require_same_distribution(workload: Workload, reset: Callable[[], None], vllm: Callable[[], object]) -> None:
    """vLLM draws other noise, so compare what both sides draw from. It has divided by the temperature."""
    logits = workload.args["logits"]
    reset()
    separate_step(workload.args)
    ours = (logits / workload.args["temperature"][0]).softmax(1)
    reset()
    vllm()
    if not (distance := (ours - logits.softmax(1)).abs().sum(1).max() / 2) < 1e-3:
        raise AssertionError(f"vLLM samples a row from a distribution that differs by {distance}")


def _step_cells(workload: Workload, num_kept: int) -> list[object]:
    logits, original = workload.args["logits"], workload.args["logits"].clone()
    step, separate, vllm = workload.ours().run, partial(separate_step, workload.args), sample_every_row(workload.args)

    def reset() -> None:
        workload.reset()
        logits.copy_(original)

    new_tokens, counts, *_ = step()
    reset()
    # The step edits in fp32, where each separate op rounds to the logits' dtype.
    require_same(new_tokens, separate_step(workload.args | {"logits": logits.to(torch.float32, copy=True)}))
    require_same(counts, torch.full_like(counts, num_kept))
    # vLLM works on an fp32 copy of other dtypes, which cannot be seen from here.
    if logits.dtype == torch.float32:
        _require_same_distribution(workload, reset, vllm)

    runs = {"step": step, "separate": separate, "roofline": workload.roofline().run}
    times = time_interleaved({name: Contender(run, reset) for name, run in runs.items()}, CPU, 1, min_rounds=11)
    # One call takes seconds, so it is timed apart, and only once.
    times |= time_interleaved({"vllm": Contender(vllm, reset)}, CPU, 0.2, min_rounds=1, warm_up=False)
    return [
        *(median(times[name]) for name in ("step", "separate", "roofline", "vllm")),
        ratio(times["step"], times["roofline"]),
        ratio(times["separate"], times["step"]),
        median([each / statistics.median(times["step"]) for each in times["vllm"]]),
    ]


def against_separate_ops() -> Table:
    times = (f"{name}, µs" for name in ("Step", "Separate", "Roofline", "vLLM"))
    table = Table("Work", *times, "Step / roofline", "Separate / step", "vLLM / step")
    for case, name in CASES.items():
        for label, dtype in DTYPES.items():
            workload = BUILDERS[f"decode_step_, {case}"](RealData(), 32, CPU, dtype)
            table.add(f"{name}, {label}", *_step_cells(workload, 1 if case == "rejected" else 6))
    tiny = BUILDERS["decode_step_, controls"](SyntheticData(16, 5, 16), 1, CPU, torch.float32)
    # vLLM takes no top-k above the vocabulary.
    tiny.args["top_k"].clamp_(max=16)
    table.add("The first, for one request and 16 tokens", *_step_cells(tiny, 6))
    return table


def _accepted_chain(tree: Workload) -> Workload:
    """Only the rows and the drafts that the tree's walk accepts. Every request's path is as long."""
    new_tokens, num_new, _, path = tree.ours().run()
    length = int(num_new.min())
    rows = tree.args["cu_rows"][:-1, None] + path[:, :length]
    args = {name: tree.args[name] for name in ("temperature", "seeds", "seq_lens")}
    args["logits"], args["drafts"] = tree.args["logits"][rows.flatten()], new_tokens[:, : length - 1].contiguous()
    chain = Workload("verify_drafts", {**args, "cu_rows": torch.arange(len(rows) + 1, dtype=torch.int32) * length})
    require_same(chain.ours().run()[:2], (new_tokens[:, :length], num_new))
    return chain


def tree_against_chain() -> Table:
    table = Table("Logits", "Tree, µs", "Chain, µs", "Tree / chain")
    for label, dtype in DTYPES.items():
        tree = BUILDERS["verify_tree"](RealData(num_drafts=64), 32, CPU, dtype)
        times = time_interleaved({"tree": tree.ours(), "chain": _accepted_chain(tree).ours()}, CPU, 1)
        table.add(label, median(times["tree"]), median(times["chain"]), ratio(times["tree"], times["chain"]))
    return table
