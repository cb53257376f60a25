"""Each op beside its peer, on the same input. Building a contest checks that both give the same answer."""

import functools
import math
from collections.abc import Callable
from typing import NamedTuple

import torch
import xgrammar
from torch import Tensor
from transformers import LogitsProcessorList, TemperatureLogitsWarper, TopKLogitsWarper, TopPLogitsWarper

from benchmarks.engines.vllm_v1 import min_tokens_processor, numba_proposer
from benchmarks.real_data import RealData
from torch_specops.bench import BUILDERS, Contender, Workload


class Contest(NamedTuple):
    workload: Workload
    peer: Contender


def require_same(ours: object, theirs: object) -> None:
    torch.testing.assert_close(ours, theirs, rtol=0, atol=0)


def ngram(tokens: Tensor, min_n: int = 2, max_n: int = 4) -> Contest:
    batch, length = tokens.shape
    lengths = torch.full((batch,), length, dtype=torch.int32)
    args = {"tokens": tokens, "lengths": lengths, "min_n": min_n, "max_n": max_n, "k": 5}
    workload = Workload("ngram_propose", args, reads="tokens")
    proposer = numba_proposer(min_n, max_n, 5, length + 6, batch)
    propose = functools.partial(proposer.propose, 5, [[1]] * batch, lengths.numpy(), tokens.numpy())
    drafts, counts = workload.ours().run()
    require_same([own[:count] for own, count in zip(drafts.tolist(), counts.tolist(), strict=True)], propose())
    return Contest(workload, Contender(propose))


def _in_place(workload: Workload, peer: Callable[[Tensor], object]) -> Contest:
    ours, logits = workload.ours(), workload.args["logits"]
    ours.run()
    expected = logits.clone()
    ours.reset()
    peer(logits)
    require_same(expected, logits)
    return Contest(workload, Contender(lambda: peer(logits), ours.reset))


def bitmask(masks: Tensor, dtype: torch.dtype) -> Contest:
    workload = BUILDERS["apply_grammar_bitmask_"](RealData(num_drafts=0), len(masks), "cpu", dtype)
    workload.args["bitmask"] = masks
    return _in_place(workload, lambda logits: xgrammar.apply_token_bitmask_inplace(logits, masks))


def min_tokens(grammar: bool) -> Contest:
    """vLLM keeps draft rows and bonus rows apart. All are masked here, so any split of the rows is the same job."""
    data, batch = RealData(), 256
    workload = BUILDERS["apply_min_tokens_"](data, batch, "cpu", torch.float32)
    args = workload.args
    args["stop_ids"] = args["stop_ids"][:1].repeat(batch, 1)
    if grammar:
        xgrammar.apply_token_bitmask_inplace(args["logits"], data.bitmask(len(args["logits"])))
    settings = (args[name].tolist() for name in ("num_generated", "min_tokens", "stop_ids"))
    processor, counts = min_tokens_processor(*settings, grammar=grammar), [data.num_drafts] * batch

    def peer(logits: Tensor) -> None:
        processor.apply_with_spec_decode(logits[:-batch], counts)
        processor.apply(logits[-batch:])

    return _in_place(workload, peer)


def verify(data: RealData, greedy: bool, dtype: torch.dtype) -> Contest:
    workload = BUILDERS[f"verify_drafts, {'greedy' if greedy else 'sampling'}"](data, 32, "cpu", dtype)
    logits, temperature = workload.args["logits"], float(workload.args["temperature"][0])
    tokens = workload.ours().run()[0].flatten().long()
    if greedy:
        require_same(tokens, logits.argmax(1))
        return Contest(workload, Contender(lambda: logits.argmax(1)))

    def race() -> Tensor:
        probs = (logits.float() / temperature).softmax(1)
        # As in vLLM, a request's rows share one vector of noise.
        noise = torch.empty(32, 1, data.vocab).exponential_()
        return probs.view(32, -1, data.vocab).div_(noise).argmax(2).flatten()

    # The two draw different noise, so each is held to the distribution: its tokens' total logprob must be typical.
    logprobs = (logits.double() / temperature).log_softmax(1)
    mean = (logprobs.exp() * logprobs).sum(1)
    deviation = ((logprobs.exp() * logprobs**2).sum(1) - mean**2).sum().sqrt()
    torch.manual_seed(0)
    for drawn in (tokens, race()):
        if abs(logprobs.gather(1, drawn[:, None]).sum() - mean.sum()) > 5 * deviation:
            raise AssertionError("the sampled tokens do not follow the logits")
    return Contest(workload, Contender(race))


def top_p(data: RealData, with_top_k: bool, dtype: torch.dtype) -> Contest:
    workload = BUILDERS[f"apply_top_k_top_p_, {'both' if with_top_k else 'top-p'}"](data, 8, "cpu", dtype)
    ours, logits = workload.ours(), workload.args["logits"]
    top_k = [TopKLogitsWarper(50)] if with_top_k else []
    warpers = LogitsProcessorList([TemperatureLogitsWarper(0.8), *top_k, TopPLogitsWarper(0.95)])
    theirs, original = warpers(None, logits.float()) > -math.inf, logits.double()
    ours.run()
    # transformers cuts through a run of equal logits and sums in fp32: allow that, and 1e-4 of the mass.
    theirs = original >= original.masked_fill(~theirs, math.inf).amin(1, keepdim=True)
    disputed = ((original / 0.8).softmax(1) * (theirs != (logits > -math.inf))).sum(1)
    if disputed.max() > 1e-4:
        raise AssertionError(f"the cuts differ by {disputed.max()} of the mass")
    return Contest(workload, Contender(lambda: warpers(None, logits.float()), ours.reset))


def spec_info(data: RealData) -> Contest:
    workload = BUILDERS["spec_info_filter"](data, 64, "cpu", torch.float32)
    fields, indices = workload.args["fields"], workload.args["keep_ids"]
    peer = Contender(lambda: [field[indices] for field in fields])
    require_same(workload.ours().run()[0], peer.run())
    return Contest(workload, peer)
