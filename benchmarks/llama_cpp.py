"""The step against llama.cpp's chain of samplers, the fastest that we know on a CPU."""

import ctypes
import subprocess
import tempfile
from pathlib import Path

import torch
from torch import Tensor

from benchmarks.real_data import RealData
from benchmarks.separate import separate_step
from benchmarks.table import Table, median
from torch_specops.bench import BUILDERS, Contender, Workload, ratio, time_interleaved
from torch_specops.bench.workloads import accept_drafts

CPU = torch.device("cpu")
PREFIX = Path(__file__).resolve().parents[1] / ".venv-peers/llama.cpp"
CASES = {
    "Top-k and top-p": {"top_k": 50},
    "The same, with penalties": {"top_k": 50, "repetition": 1.1, "frequency": 0.2, "presence": 0.2},
    "Top-p alone": {},
}


def _library() -> ctypes.CDLL:
    with tempfile.TemporaryDirectory() as folder:
        source, built = Path(__file__).parent / "engines/llama_rows.c", f"{folder}/llama_rows.so"
        linked = [f"-I{PREFIX}/include", f"-L{PREFIX}/lib", f"-Wl,-rpath,{PREFIX}/lib", "-lllama"]
        subprocess.run(["cc", "-O3", "-march=native", "-shared", "-fPIC", source, "-o", built, *linked], check=True)
        library = ctypes.CDLL(built)
    library.new_chain.restype = ctypes.c_void_p
    return library


def _address(tensor: Tensor) -> ctypes.c_void_p:
    return ctypes.c_void_p(tensor.data_ptr())


def _workload(settings: dict[str, float]) -> Workload:
    """llama.cpp counts the prompt's tokens too, so the whole history is output. Every draft is accepted."""
    workload = BUILDERS["decode_step_, top-p"](RealData(), 32, CPU, torch.float32)
    args = workload.args
    args |= {name: torch.full((32,), value) for name, value in settings.items()}
    args |= {"prompt_lengths": 0 * args["lengths"], "max_tokens": 2 * args["lengths"]}
    accept_drafts(workload)
    return workload


def _require_same_distributions(ours: Tensor, theirs: Tensor) -> None:
    """llama.cpp's sum in fp32 loses small terms, so its cut may also miss one token of any weight."""
    disputed = torch.maximum(ours, theirs) * ((ours > 0) != (theirs > 0))
    distance = ((ours - theirs).abs().sum(1) / 2 - disputed.amax(1)).max()
    if not distance < 1e-3:
        raise AssertionError(f"llama.cpp samples a row from a distribution that differs by {distance}")


def _peer(library: ctypes.CDLL, workload: Workload, settings: dict[str, float]) -> Contender:
    args, (emitted, counts, *_) = workload.args, workload.ours().run()
    workload.reset()
    if counts.min() < emitted.shape[1]:
        raise AssertionError("the step rejected a draft, and so has less to do")
    logits = args["logits"].view(*emitted.shape, -1)
    candidates = torch.empty(logits.shape[2], 3)
    window = args["tokens"].shape[1] if "repetition" in settings else 0
    penalties = [ctypes.c_float(settings.get(name, 0)) for name in ("repetition", "frequency", "presence")]
    filters = settings.get("top_k", 0), *(ctypes.c_float(args[name][0]) for name in ("temperature", "top_p"))
    chains = [ctypes.c_void_p(library.new_chain(window, *penalties, *filters)) for _ in emitted]

    def reset() -> None:
        workload.reset()
        for chain, tokens, length in zip(chains, args["tokens"], args["lengths"].tolist(), strict=True):
            library.llama_sampler_reset(chain)
            library.accept_all(chain, _address(tokens), length)

    def run(probs: Tensor | None = None) -> None:
        for b, chain in enumerate(chains):
            rows = _address(logits[b]), *logits.shape[1:], _address(emitted[b])
            library.sample_rows(chain, _address(candidates), *rows, None if probs is None else _address(probs[b]))

    reset()
    run(theirs := torch.zeros_like(logits))
    separate_step(args | {"logits": (filtered := args["logits"].clone())})
    _require_same_distributions((filtered / args["temperature"][0]).softmax(1), theirs.flatten(0, 1))
    return Contender(run, reset)


def against_chain() -> Table:
    table = Table("Work", "Step, µs", "llama.cpp, µs", "llama.cpp / step", "llama.cpp / roofline")
    library = _library()
    for name, settings in CASES.items():
        workload = _workload(settings)
        contenders = {"step": workload.ours(), "peer": _peer(library, workload, settings), "floor": workload.roofline()}
        times = time_interleaved(contenders, CPU, 1, min_rounds=11)
        ratios = ratio(times["peer"], times["step"]), ratio(times["peer"], times["floor"])
        table.add(name, median(times["step"]), median(times["peer"]), *ratios)
    return table
