"""A typical call of each op."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import cast

import torch
from torch import Tensor

from torch_specops.bench import inputs, step
from torch_specops.bench.data import SyntheticData
from torch_specops.bench.workload import Workload
from torch_specops.ops import OPS
from torch_specops.ops.draft_table import new_draft_table
from torch_specops.ops.tree_propose import tree_propose as propose
from torch_specops.ops.update_draft_table import update_draft_table_


def typical(op: str, data: SyntheticData, batch: int) -> Workload:
    """The op's required arguments, from the groups that have their names."""
    required = [each.name for each in OPS[op].overload._schema.arguments if not each.kwarg_only]
    masks_rows = op in ("apply_grammar_bitmask_", "apply_allowed_tokens_")
    return Workload(op, inputs.named(required, data, batch), fills="logits" if masks_rows else None)


def ngram_propose(data: SyntheticData, batch: int) -> Workload:
    args = {**inputs.history(data, batch), "min_n": 2, "max_n": 4, "k": data.num_drafts}
    return Workload("ngram_propose", args, reads="tokens")


def append_tokens(data: SyntheticData, batch: int) -> Workload:
    return Workload(
        "append_tokens_", {**inputs.history(data, batch, data.num_drafts + 1), **inputs.new_tokens(data, batch)}
    )


def automaton_masks(data: SyntheticData, batch: int) -> Workload:
    args = inputs.named(("transitions", "accepting", "vocab_bytes", "vocab_offsets"), data, batch)
    return Workload("automaton_masks", args | {"stop_ids": inputs.each(1, 0)})


def prepare_inputs(data: SyntheticData, batch: int) -> Workload:
    past, blocks = inputs.history(data, batch), -(-(data.history_length + data.num_drafts) // 16)
    args = {**past, "computed": past["lengths"] - 1, "drafts": inputs.ids(data, batch, data.num_drafts)}
    args |= {"block_table": torch.arange(batch * blocks, dtype=torch.int32).view(batch, blocks)}
    sizes = {"block_size": 16, "num_inputs": batch * (data.num_drafts + 1)}
    return Workload("prepare_inputs", {**args, **sizes, "parents": inputs.tree(data, batch)})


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


def grammar_reject_drafts(data: SyntheticData, batch: int) -> Workload:
    drafts = inputs.ids(data, batch, data.num_drafts)
    return Workload("grammar_reject_drafts", {"drafts": drafts, "grammar_drafts": drafts, **inputs.masks(data, batch)})


def grammar_prune_drafts(data: SyntheticData, batch: int) -> Workload:
    return Workload("grammar_prune_drafts", grammar_reject_drafts(data, batch).args)


def apply_top_k_top_p(data: SyntheticData, batch: int, top_k: int = 0) -> Workload:
    args = {**inputs.rows(data, batch), "temperature": inputs.each(batch, 0.8), "top_p": inputs.each(batch, 0.95)}
    args |= {"top_k": inputs.each(batch, top_k)} if top_k else {}
    return Workload("apply_top_k_top_p_", args, reads="logits")


def verify_drafts(data: SyntheticData, batch: int, temperature: float = 0.8) -> Workload:
    args = {**inputs.sampling(data, batch, temperature), "seq_lens": inputs.each(batch, 100)}
    return Workload("verify_drafts", args, reads="logits")


def sample_drafts(data: SyntheticData, batch: int) -> Workload:
    args = verify_drafts(data, batch).args
    del args["drafts"]
    args |= {"depths": inputs.each(len(args["logits"]), 1), "num_children": 4}
    return Workload("sample_drafts", args, reads="logits")


def select_drafts(data: SyntheticData, batch: int) -> Workload:
    """A tree of 256 candidates with four children to a node, and a budget for half of what the requests could take."""
    parents = (torch.arange(256, dtype=torch.int32) // 4 - 1).repeat(batch, 1)
    chances = torch.rand(parents.shape, generator=torch.Generator().manual_seed(0)).log()
    args = {"drafts": torch.zeros_like(parents), "parents": parents, "chances": chances, "k": 32}
    return Workload("select_drafts", args | {"budget": inputs.each(1, 16 * batch)})


def verify_tree(data: SyntheticData, batch: int) -> Workload:
    args = {**verify_drafts(data, batch).args, "parents": inputs.tree(data, batch)}
    return Workload("verify_tree", args, reads="logits")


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
        "update_draft_table_", {"table": table, **past, "drafts": tree.drafts, "parents": tree.parents, **step}
    )


def tree_propose(data: SyntheticData, batch: int, temperature: float = 0.8) -> Workload:
    args = {"table": update_draft_table(data, batch).args["table"], **inputs.history(data, batch)}
    noise = {"temperature": inputs.each(batch, temperature), "seeds": torch.arange(batch)}
    return Workload("tree_propose", {**args, "k": 16, **noise}, reads="tokens")


def check_stop(data: SyntheticData, batch: int) -> Workload:
    return Workload("check_stop", {**inputs.new_tokens(data, batch), **inputs.stop_rules(data, batch)})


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


def apply_penalties(data: SyntheticData, batch: int) -> Workload:
    return Workload("apply_penalties_", {**inputs.context(data, batch), **inputs.penalties(batch)})


def token_logprobs(data: SyntheticData, batch: int) -> Workload:
    rows = inputs.rows(data, batch)
    args = {**rows, "token_ids": rows["logits"].argmax(1).view(batch, -1), "top_n": 5}
    return Workload("token_logprobs", args, reads="logits")


def beam_candidates(data: SyntheticData, batch: int) -> Workload:
    scores = {"logprobs": data.logits(4 * batch).log_softmax(1), "beam_scores": -torch.arange(4.0).repeat(batch, 1)}
    return Workload("beam_candidates", {**scores, **inputs.stop_rules(data, batch, beams=4)}, reads="logprobs")


def _accept_drafts(workload: Workload) -> None:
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


_VARIANTS: dict[str, Builder] = {
    "decode_step_, controls": _placed(step.controls, _accept_drafts),
    "decode_step_, logprobs": _placed(step.logprobs, _accept_drafts),
    "decode_step_, top-p": _placed(step.top_p, _accept_drafts),
    "decode_step_, rejected": _placed(step.controls, _accept_drafts, _spoil_first_draft),
    "decode_step_, everything": _placed(step.everything, _accept_drafts),
    "apply_top_k_top_p_, top-p": _placed(apply_top_k_top_p),
    "apply_top_k_top_p_, both": _placed(partial(apply_top_k_top_p, top_k=50)),
    "verify_drafts, greedy": _placed(partial(verify_drafts, temperature=0.0), _accept_drafts),
    "verify_drafts, sampling": _placed(verify_drafts, _accept_drafts),
    "verify_tree": _placed(verify_tree, _accept_drafts),
    "tree_propose, greedy": _placed(partial(tree_propose, temperature=0.0)),
    "tree_propose, sampling": _placed(tree_propose),
}
# Each builds a workload from (data, number of requests, device, the logits' dtype). An op without variants takes the
# function above that is named as it, or else `typical`.
BUILDERS = _VARIANTS | {
    op: _placed(globals().get(op.rstrip("_")) or partial(typical, op))
    for op in OPS
    if all(name.partition(",")[0] != op for name in _VARIANTS)
}
