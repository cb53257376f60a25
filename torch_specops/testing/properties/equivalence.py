"""Two ways to ask for the same thing give the same answer."""

import itertools
import math

import torch
from torch import Tensor

from torch_specops.limits import GREEDY_BELOW, MAX_INT32
from torch_specops.testing import calls
from torch_specops.testing.calls import BY_DRAFT, Args, without
from torch_specops.testing.rounding import require_right
from torch_specops.testing.separate_ops import whole_step
from torch_specops.testing.subject import Results, Subject, differs, require, require_alike, require_equal


def equals_reference(subject: Subject, args: Args) -> None:
    """The results are the reference's, or are shown to be within rounding of them."""
    require_right(subject.op, args, subject(args))


def row_equals_plain_step(subject: Subject, args: Args) -> None:
    """A sampling row gets what a step with no drafts gets once the row's ancestors are in the history."""
    places = [
        (request, j, rows[j], ancestors)
        for request, rows in enumerate(calls.used_rows(args))
        for j, ancestors in calls.ancestors_of(args, request, rows).items()
    ]
    requests, nodes, rows, ancestors = map(list, zip(*places, strict=True))
    alone = _one_request_for_each_row(subject, args, requests, ancestors, rows)
    if "mask_rows" in args:
        alone["mask_rows"] = args["mask_rows"][requests, nodes][:, None]
    got, plain = subject(args), subject(alone)
    if "new_tokens" in got:
        depths = list(map(len, ancestors))
        emitted = torch.tensor(depths) < got["num_new"][requests]
        if "path" in got:
            emitted &= got["path"][requests, depths] == torch.tensor(nodes)
            require(emitted.sum() == got["num_new"].sum(), "a token's row in path does not have that token's depth")
        got, plain = {"token": got["new_tokens"][requests, depths][emitted]}, {"token": plain["new_tokens"][emitted, 0]}
    else:
        got = {"logits": got["logits"][rows]}
    require_equal(got, plain, "a step with no drafts")


def chain_as_tree(subject: Subject, args: Args) -> None:
    """A chain that is given as a tree gets what it gets without `parents`, or from `verify_drafts`."""
    width = args["drafts"].shape[1] if "drafts" in args else max(map(len, calls.used_rows(args)))
    chain = {"parents": torch.arange(-1, width - 1).to(args["cu_rows"].dtype).repeat(calls.batch_size(args), 1)}
    if subject.op == "verify_tree":
        got = subject(args | chain)
        require_right("verify_drafts", without(args, "parents"), without(got, "path"))
        rows = torch.arange(width + 1, dtype=torch.int32).where(got["new_tokens"] >= 0, -1)
        require_equal({"path": got["path"]}, {"path": rows}, "a chain")
    else:
        # Only a tree leaves the rows after a padding draft alone.
        args = args | {name: args[name].clamp(min=0) for name in ("drafts",) if name in args}
        optional = {"parents", *calls.parameters_of(subject.op, keywords=True)}.intersection(BY_DRAFT)
        require_equal(subject(args | chain), subject(without(args, *optional)), "the call without parents")


def step_equals_separate_ops(subject: Subject, args: Args) -> None:
    """The step gives what the installed ops give one after another on the host, or both are within rounding."""
    fused, separate = subject(args), whole_step(lambda op, own: Subject(op, getattr(torch.ops.specops, op))(own), args)
    require_alike(fused, separate, "the separate ops")
    _require_same_or_right(subject.op, args, fused, separate)


def equals_fp32_copy(subject: Subject, args: Args) -> None:
    """16-bit logits give exactly the tokens of their fp32 copy."""
    logits = args["logits"].bfloat16() if args["logits"].dtype == torch.float32 else args["logits"]
    if logits.dtype == torch.float16:
        # To `min_tokens` fp16's lowest value is a mask, and the same number in fp32 is not.
        logits = logits.masked_fill(logits < -1000, -math.inf)
    narrow, wide = (
        without(subject(args | {"logits": each}), "token_logprobs", "top_logprobs") for each in (logits, logits.float())
    )
    require_equal(narrow, wide, "the fp32 copy")


def any_chunking(subject: Subject, args: Args) -> None:
    """Tokens that arrive in several steps stop where they do in one."""
    columns = args["new_tokens"].shape[1]
    if not columns:
        return
    whole = subject(args)
    # Cuts on both sides of a stopping token leave the most to be found in the history.
    stops = whole["num_kept"][:2].tolist()
    cuts = {0, columns // 2, columns, *stops, *(stop - 1 for stop in stops)}
    edges = range(columns + 1) if columns <= 4 else sorted(cut for cut in cuts if 0 <= cut <= columns)
    chunked: Results = {}
    for start, end in itertools.pairwise(edges):
        done = args["num_new"].clamp(max=start)
        step = args | {
            "new_tokens": args["new_tokens"][:, start:end].contiguous(),
            "num_new": args["num_new"].clamp(max=end) - done,
            "num_generated": _advanced(args["num_generated"], done),
        }
        results = subject(step | (_extended(args, args["new_tokens"], done) if "tokens" in args else {}))
        results["num_kept"] = results["num_kept"] + done.int()
        chunked = {
            name: torch.where(chunked["reason"] != 0, chunked[name], value) if chunked else value
            for name, value in results.items()
        }
    require_equal(whole, chunked, f"a stream cut at {list(edges)}")


def twice_equals_once(subject: Subject, args: Args) -> None:
    """Filtering the filtered state by the same ids changes nothing."""
    once = subject(args)
    fields = [value for name, value in once.items() if name != "ids"]
    require_equal(once, subject(args | {"fields": fields, "have_ids": once["ids"]}), "filtering twice")


def draft_logits_equal_probs(subject: Subject, args: Args) -> None:
    """`draft_logits` gives what `draft_probs` gives with their softmax."""
    if "draft_logits" not in args:
        return
    temperature = args["temperature"].float()[:, None]
    q = (_centred(args["draft_logits"]) / temperature[..., None]).softmax(-1)
    # A row with no softmax leaves its draft untested, as padding does.
    drafts = args["drafts"].masked_fill(q.isnan().any(-1) & (temperature >= GREEDY_BELOW), -1)
    other = without(args, "draft_logits") | {"draft_probs": q.nan_to_num(0.0).float(), "drafts": drafts}
    _require_same_or_right(subject.op, args, subject(args), subject(other))


def scaled_equals_unscaled(subject: Subject, args: Args) -> None:
    """With `scaled_logits`, logits divided by the temperature give what the raw ones give."""
    args = without(args, "scaled_logits")
    scaled = args["logits"].to(torch.float32, copy=True)
    for temperature, rows in zip(args["temperature"].float().tolist(), calls.used_rows(args), strict=True):
        for row in rows:
            if temperature >= GREEDY_BELOW and scaled[row].max().isfinite():
                scaled[row] = _centred(scaled[row]) / temperature
    _require_same_or_right(subject.op, args, subject(args), subject(args | {"logits": scaled, "scaled_logits": True}))


def _centred(logits: Tensor) -> Tensor:
    return logits.double() - logits.amax(-1, keepdim=True)


def _require_same_or_right(op: str, args: Args, first: Results, second: Results) -> None:
    """Each way rounds, so the two may differ if both are shown to be within rounding of this call's answer."""
    if any(differs(first[name], second[name]).any() for name in first):
        require_right(op, args, first)
        require_right(op, args, second)


def _one_request_for_each_row(
    subject: Subject, args: Args, requests: list[int], ancestors: list[list[int]], rows: list[int]
) -> Args:
    plain = {
        name: value if calls.axis_of(subject.op, name, args) in ("shared", "row") else value[requests]
        for name, value in without(args, "num_prompt_rows", "num_acceptable").items()
    }
    plain |= {"logits": args["logits"][rows], "cu_rows": torch.arange(len(rows) + 1).to(args["cu_rows"].dtype)}
    depths = torch.tensor(list(map(len, ancestors)))
    if "tokens" in plain:
        order = torch.tensor([own + [0] * (int(depths.max()) - len(own)) for own in ancestors], dtype=torch.int64)
        plain |= _extended(plain, plain["drafts"].gather(1, order), depths)
    for name in plain.keys() & BY_DRAFT:
        plain[name] = plain[name].new_full((len(rows), int("empty" in subject.lacks)), -1)
    for name in ("num_generated", "seq_lens", "mask_starts"):
        if name in plain:
            plain[name] = _advanced(plain[name], depths * (plain[name] >= 0))
    return plain


def _advanced(counts: Tensor, more: Tensor) -> Tensor:
    total = counts.long() + more
    return total if total.max() > MAX_INT32 else total.to(counts.dtype)


def _extended(args: Args, new_tokens: Tensor, counts: Tensor) -> Args:
    """The histories with each request's first `counts` new tokens on the end."""
    tokens = torch.nn.functional.pad(args["tokens"], (0, new_tokens.shape[1]))
    for request, (length, count) in enumerate(zip(args["lengths"].tolist(), counts.tolist(), strict=True)):
        tokens[request, length : length + count] = new_tokens[request, :count].clamp(-1, MAX_INT32)
    return {"tokens": tokens, "lengths": _advanced(args["lengths"], counts)}
