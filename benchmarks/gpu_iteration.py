"""Times our ops in one iteration of `examples/paged_engine.py`, beside vLLM's kernels if vLLM is installed.

It needs no model and no download, and is meant for a GPU.
"""

import argparse
import contextlib
import importlib.util
import statistics
from collections.abc import Iterator
from types import SimpleNamespace
from typing import Any
from unittest import mock

import torch
from torch import Tensor
from torch.utils._python_dispatch import TorchDispatchMode

from examples import paged_engine
from torch_specops import backends
from torch_specops.bench import Contender, HeavyTailedData, SyntheticData, Workload, time_interleaved, time_kernels
from torch_specops.ops import OPS

_ITERATIONS, _BLOCKS_EACH, _DISTINCT_ROWS = 24, 2, 64


class _Model:
    """The logits follow from the last token alone, so the table learns them. The cache is that of Llama 3 8B."""

    def __init__(self, data: SyntheticData, limits: paged_engine.Limits, layers: int) -> None:
        self.logits, shape = data.logits(_DISTINCT_ROWS).bfloat16(), (limits.blocks, limits.block_size, 2, 8, 128)
        self.caches = [torch.zeros(shape, dtype=torch.bfloat16) for _ in range(layers)]

    def __call__(self, inputs: Any, visible: None) -> Tensor:
        return inputs.input_ids

    def head(self, tokens: Tensor) -> Tensor:
        return self.logits[tokens % _DISTINCT_ROWS]


class _Recorder(TorchDispatchMode):
    def __init__(self) -> None:
        super().__init__()
        self.calls: list[Workload] = []

    def __torch_dispatch__(self, op: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        library, _, name = op.name().partition("::")
        if library == "specops":
            self.calls.append(Workload(name, OPS[name].bind(args, kwargs or {})).to("cpu", torch.bfloat16))
        return op(*args, **kwargs or {})


@contextlib.contextmanager
def _on_host_kernels() -> Iterator[None]:
    """Even in a process that sends CPU tensors to Triton."""
    with mock.patch.object(backends, "CPU_BACKEND", "cpu"):
        yield
    backends.kernel_for.cache_clear()
    for op in OPS.values():
        op._checked.clear()


def recorded_iteration(data: SyntheticData, batch: int, layers: int = 32) -> list[Workload]:
    """Our ops' calls, with copies of their arguments, once the engine has decoded for a while.

    Every request samples, and every other one is in a grammar that allows any byte. The budget is 3/4 of the drafts.
    """
    k, length = data.num_drafts, data.history_length
    room = _ITERATIONS * (k + 1) + 1
    limits = paged_engine.Limits(
        batch, length + room, batch * (k + 1), k + 1, k, batch * k * 3 // 4, batch * _BLOCKS_EACH, grammar_states=2
    )
    model = SimpleNamespace(device="cpu", lm_head=SimpleNamespace(out_features=data.vocab))
    stand_ins = {"PagedLlama": lambda *_: _Model(data, limits, layers), "visible_slots": lambda *_: None}
    with _on_host_kernels(), mock.patch.multiple(paged_engine, **stand_ins):
        engine = paged_engine.Engine(model, [data.vocab - 1], limits, [b"%d" % token for token in range(data.vocab)])
        tokens, lengths, prompt_lengths, _ = engine.history
        tokens[:, :length], lengths[:], prompt_lengths[:] = data.history(batch), length, length
        engine.computed[:], engine.ended[:], engine.stops.max_tokens[:] = length - 1, 0, room
        engine.sampling.temperature[:], engine.sampling.seeds[:] = 0.7, torch.arange(batch)
        engine.states[::2] = engine.pool.add((torch.zeros(1, 256, dtype=torch.int32), torch.tensor([False]))).start
        # Nothing attends to the cache, so each request goes round a few blocks.
        ring = torch.arange(engine.block_table.shape[1]) % _BLOCKS_EACH
        engine.block_table[:] = _BLOCKS_EACH * torch.arange(batch)[:, None] + ring
        for _ in range(_ITERATIONS - 1):
            engine.iterate()
        with _Recorder() as recorder:
            engine.iterate()
    return recorder.calls


def _in_turn(parts: list[Contender]) -> Contender:
    return Contender(lambda: [part.run() for part in parts], lambda: [part.reset() for part in parts])


def _in_vllm(calls: list[Workload], tiny: bool) -> list[tuple[str, Contender]]:
    if tiny:
        # For a machine that has neither a GPU nor pinned memory.
        importlib.import_module("benchmarks.engines")
        from vllm.v1.worker.cpu.buffer_utils import UvaBuffer
        from vllm.v1.worker.gpu import buffer_utils

        buffer_utils.UvaBuffer = UvaBuffer
    from benchmarks.gpu_vllm import vllm_iteration

    return list(vllm_iteration({call.op: call.args for call in calls}).items())


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.gpu_iteration", description=__doc__)
    parser.add_argument("--tiny", action="store_true", help="tiny sizes on CPU tensors; the times mean nothing")
    tiny = parser.parse_args().tiny
    if not tiny and not torch.cuda.is_available():
        parser.error("there is no GPU; --tiny runs without one")
    device, data = torch.device("cpu" if tiny else "cuda"), HeavyTailedData(*(264, 2, 24) if tiny else (128_256, 8))

    def report(side: str, batch: int, parts: list[tuple[str, Contender]]) -> None:
        contenders = {f"{place} {name}": part for place, (name, part) in enumerate(parts)}
        contenders["- all, as one graph"] = _in_turn(list(contenders.values()))
        times = time_interleaved(contenders, device, 0, 1, False) if tiny else time_kernels(contenders, device)
        for name, own in times.items():
            print(f"{side:6}{name.partition(' ')[2]:28}{batch:>6}{statistics.median(own):>12,.1f}", flush=True)

    print(f"{'':34}{'batch':>6}{'us':>12}")
    for batch in (2,) if tiny else (32, 1):
        calls = [call.to(device, torch.bfloat16) for call in recorded_iteration(data, batch, 2 if tiny else 32)]
        report("ours", batch, [(call.op, call.ours()) for call in calls])
        if importlib.util.find_spec("vllm"):
            report("vLLM", batch, _in_vllm(calls, tiny))
        else:
            print("vLLM is not installed, so its kernels are not timed")


if __name__ == "__main__":
    main()
