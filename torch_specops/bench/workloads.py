"""A typical call of each op."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, cast

import torch
from torch import Tensor

from torch_specops.bench import inputs, step
from torch_specops.bench.data import SyntheticData
from torch_specops.bench.workload import Workload
from torch_specops.ops import OPS
from torch_specops.ops._checks import STOP_STRING_ARGUMENTS
from torch_specops.ops._processors import PENALTIES
from torch_specops.ops.draft_table import new_draft_table
from torch_specops.ops.tree_propose import tree_propose as propose
from torch_specops.ops.update_draft_table import update_draft_table_


def typical(op: str, data: SyntheticData, batch: int, keywords: Sequence[str] = (), **given: Any) -> Workload:
    """The op's required arguments and these keywords, by name. For a tensor, a given number is every request's."""
    declared, reads, fills = OPS[op], given.pop("reads", None), given.pop("fills", None)
    args = {
        name: inputs.each(batch, value) if name in declared.specs and isinstance(value, int | float) else value
        for name, value in given.items()
    }
    required = {each.name for each in declared.overload._schema.arguments if not each.kwarg_only}
    args |= inputs.named(required.union(keywords) - args.keys(), data, batch)
    return Workload(op, args, reads, fills)


def append_tokens(data: SyntheticData, batch: int) -> Workload:
    return typical("append_tokens_", data, batch, lengths=data.history_length - data.num_drafts - 1)


def prepare_inputs(data: SyntheticData, batch: int) -> Workload:
    blocks = -(-(data.history_length + data.num_drafts) // 16)
    paged = {"block_table": torch.arange(batch * blocks, dtype=torch.int32).view(batch, blocks), "block_size": 16}
    sizes = {"computed": data.history_length - 1, "num_inputs": batch * (data.num_drafts + 1)}
    return typical("prepare_inputs", data, batch, ["parents"], **paged, **sizes)


def commit_inputs(data: SyntheticData, batch: int) -> Workload:
    """The path takes every other row, so each kept draft moves."""
    rows, (layers, width) = data.num_drafts + 1, _model_size(data)
    offsets, path = inputs.cu_rows(batch, rows), torch.arange(0, rows, 2).repeat(batch, 1)
    caches = list(torch.zeros(2 * layers, batch, rows, width, dtype=torch.bfloat16).normal_())
    args = {"caches": caches, "computed": inputs.each(batch, 0), "cache_slots": torch.arange(batch * rows)}
    args |= {"cu_inputs": offsets, "cu_rows": offsets, "path": path, "slots": torch.arange(batch)}
    return Workload("commit_inputs_", args, copies=path[:, 1:].numel() * 2 * layers * width * 2)


def commit_states(data: SyntheticData, batch: int) -> Workload:
    rows, (layers, width) = data.num_drafts + 1, _model_size(data)
    states, values = list(torch.zeros(layers, batch, 1, 8 * width)), list(torch.randn(layers, batch, 8 * width))
    kept = {"kept": torch.arange(batch).repeat_interleave(rows), "cu_kept": inputs.cu_rows(batch, rows)}
    args = {"state_caches": states, "values": values, **kept, "slots": torch.arange(batch)}
    return Workload("commit_states_", args, copies=sum(value.nbytes for value in values))


def _model_size(data: SyntheticData) -> tuple[int, int]:
    """(layers, keys in an entry): Llama 3 8B's beside a real vocabulary, and tiny beside a tiny one."""
    return (32, 1024) if data.vocab > 30_000 else (2, 64)


def select_drafts(data: SyntheticData, batch: int) -> Workload:
    """A tree of 256 candidates with four children to a node, and a budget for half of what the requests could take."""
    parents = (torch.arange(256, dtype=torch.int32) // 4 - 1).repeat(batch, 1)
    chances = torch.rand(parents.shape, generator=torch.Generator().manual_seed(0)).log()
    args = {"drafts": torch.zeros_like(parents), "parents": parents, "chances": chances, "k": 32}
    return Workload("select_drafts", args | {"budget": inputs.each(1, 16 * batch)})


def update_draft_table(data: SyntheticData, batch: int) -> Workload:
    """A step's predictions, on a table that has seen the histories' last thousand tokens."""
    past, table = inputs.history(data, batch), new_draft_table()
    seen = past["tokens"][:, -1024:]
    likeliest = data.logits(64).log_softmax(1).topk(min(8, data.vocab))

    def predictions(fed: Tensor) -> dict[str, Tensor]:
        """Real ones, each led by a token that follows the row's own in the history."""
        rows = (fed + torch.arange(fed.shape[1]) % 3) % len(likeliest.values)
        top_ids = torch.cat([fed.roll(-1, 1)[..., None], likeliest.indices[rows, 1:]], 2).int()
        return {"top_ids": top_ids, "top_logprobs": likeliest.values[rows]}

    update_draft_table_(table, seen, inputs.each(batch, 1), seen[:, 1:], **predictions(seen))
    tree = propose(table, past["tokens"], past["lengths"], 16)
    step = predictions(torch.cat([seen[:, -1:], tree.drafts], 1))
    return Workload(
        "update_draft_table_", {"table": table, "drafts": tree.drafts, "parents": tree.parents} | past | step
    )


def tree_propose(data: SyntheticData, batch: int, temperature: float = 0.8) -> Workload:
    table, seeds = update_draft_table(data, batch).args["table"], torch.arange(batch)
    return typical("tree_propose", data, batch, reads="tokens", table=table, k=16, temperature=temperature, seeds=seeds)


def spec_info_filter(data: SyntheticData, batch: int) -> Workload:
    """An EAGLE drafter's state, from which one request leaves."""
    hidden = min(4096, data.vocab)
    fields = [
        torch.rand(batch, 4),
        torch.zeros(batch, 4, dtype=torch.int64),
        inputs.each(batch, 7),
        torch.ones(batch, hidden, dtype=torch.bfloat16),
        data.logits(batch),
        torch.zeros(batch, hidden // 2, dtype=torch.int32),
    ]
    ids = torch.arange(batch)
    return Workload("spec_info_filter", {"fields": fields, "have_ids": ids, "keep_ids": ids[min(1, batch - 1) :]})


def token_logprobs(data: SyntheticData, batch: int) -> Workload:
    rows = inputs.rows(data, batch)
    args = {**rows, "token_ids": rows["logits"].argmax(1).view(batch, -1), "top_n": 5}
    return Workload("token_logprobs", args, reads="logits")


def beam_candidates(data: SyntheticData, batch: int) -> Workload:
    scores = {"logprobs": data.logits(4 * batch).log_softmax(1), "beam_scores": -torch.arange(4.0).repeat(batch, 1)}
    rules = {**inputs.history(data, 4 * batch), "min_tokens": 0}
    return typical("beam_candidates", data, batch, STOP_STRING_ARGUMENTS, reads="logprobs", **scores, **rules)


def accept_drafts(workload: Workload) -> None:
    """Set the drafts to the tokens that the op emits: all of a chain's, and in a tree those down the first children."""
    (run, reset), drafts = workload.ours(), workload.args["drafts"]
    parents = workload.args["parents"][0].tolist() if "parents" in workload.args else range(-1, drafts.shape[1] - 1)
    node, depth = -1, 0
    while node in parents:
        node = parents.index(node)
        drafts[:, node] = cast(Sequence[Tensor], run())[0][:, depth]
        depth += 1
        reset()


def _spoil_first_draft(workload: Workload) -> None:
    workload.args["drafts"][:, 0].add_(1).remainder_(workload.args["logits"].shape[1])


Builder = Callable[[SyntheticData, int, torch.device | str, torch.dtype], Workload]


def _placed(make: Callable[[SyntheticData, int], Workload], *adjustments: Callable[[Workload], None]) -> Builder:
    def build(data: SyntheticData, batch: int, device: torch.device | str, dtype: torch.dtype) -> Workload:
        workload = make(data, batch).to(device, dtype)
        for adjust in adjustments:
            adjust(workload)
        return workload

    return build


def _typical(op: str, *adjustments: Callable[[Workload], None], **given: Any) -> Builder:
    return _placed(partial(typical, op, **given), *adjustments)


_LISTED: dict[str, Builder] = {
    "decode_step_, controls": _placed(step.controls, accept_drafts),
    "decode_step_, logprobs": _placed(step.logprobs, accept_drafts),
    "decode_step_, top-p": _placed(step.top_p, accept_drafts),
    "decode_step_, rejected": _placed(step.controls, accept_drafts, _spoil_first_draft),
    "decode_step_, everything": _placed(step.everything, accept_drafts),
    "apply_top_k_top_p_, top-p": _typical("apply_top_k_top_p_", reads="logits", top_p=0.95),
    "apply_top_k_top_p_, both": _typical("apply_top_k_top_p_", reads="logits", top_p=0.95, top_k=50),
    "verify_drafts, greedy": _typical("verify_drafts", accept_drafts, reads="logits", temperature=0.0),
    "verify_drafts, sampling": _typical("verify_drafts", accept_drafts, reads="logits"),
    "verify_tree": _typical("verify_tree", accept_drafts, reads="logits"),
    "tree_propose, greedy": _placed(partial(tree_propose, temperature=0.0)),
    "tree_propose, sampling": _placed(tree_propose),
    "ngram_propose": _typical("ngram_propose", reads="tokens", min_n=2, max_n=4),
    "sample_drafts": _typical("sample_drafts", reads="logits", num_children=4),
    "apply_penalties_": _typical("apply_penalties_", keywords=PENALTIES.optional),
    "apply_allowed_tokens_": _typical("apply_allowed_tokens_", fills="logits"),
    "apply_grammar_bitmask_": _typical("apply_grammar_bitmask_", fills="logits"),
    "automaton_masks": _typical("automaton_masks", stop_ids=inputs.each(1, 0)),
    "check_stop": _typical("check_stop", keywords=(*STOP_STRING_ARGUMENTS, "tokens", "lengths"), min_tokens=0),
}
# Each builds a workload from (data, number of requests, device, the logits' dtype). An op that is not listed takes
# the function above that is named as it, or else `typical`.
BUILDERS = _LISTED | {
    op: _placed(globals().get(op.rstrip("_")) or partial(typical, op))
    for op in OPS
    if all(name.partition(",")[0] != op for name in _LISTED)
}
