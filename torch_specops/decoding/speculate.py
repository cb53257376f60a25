"""The speculative loop: the host's work around the model and the step."""

from collections.abc import Iterator, Sequence

import torch
from torch import Tensor

from torch_specops.decoding.batch import Rows
from torch_specops.decoding.completion import unpack_logprobs
from torch_specops.decoding.drafter import Drafter, Drafts, Limits, Target, check_drafts
from torch_specops.decoding.drafts import DraftPolicy
from torch_specops.decoding.guide import Guides
from torch_specops.decoding.job import Job
from torch_specops.decoding.model import CachedModel, Prefilled
from torch_specops.decoding.request import Request
from torch_specops.decoding.stateful import cached_model
from torch_specops.decoding.step import compiled, speculative_step
from torch_specops.ops.decode_step import Decoded
from torch_specops.ops.token_logprobs import Logprobs, token_logprobs
from torch_specops.packing import cu_rows_from_counts, pack_token_ids, padded, with_room


def speculate(job: Job, ids: Sequence[int], prefilled: Prefilled | None = None) -> Iterator[None]:
    """Decode these requests, which share a draft source, yielding after each forward pass."""
    running = [job.requests[index] for index in ids]
    settings = [request.settings for request in running]
    source = job.default_drafts if settings[0].drafts is None else settings[0].drafts
    source = source if job.architecture.takes_drafts else DraftPolicy(k=0)
    run_step = compiled(speculative_step) if settings[0].compile else speculative_step
    top_n = max((own.top_logprobs for own in settings if own.logprobs), default=None)
    model = cached_model(job.model, job.architecture, len(ids), prefilled)
    batch, grammars = job.batch(ids), job.grammars(ids)
    drafter = source.start(len(ids), Target(job.vocab_size, job.device, job.vocab.token_bytes))
    if grammars is not None and isinstance(drafter, Drafter):
        requests = dict(zip(ids, running, strict=True))
        drafter.use_guides(Guides(requests, job.vocab.token_bytes[: job.vocab_size], job.device))
    scores_prompts = any(own.prompt_logprobs for own in settings)

    while ids:
        batch = batch._replace(tokens=with_room(batch.tokens, max(each.length for each in running) + source.k + 1))
        unseen = [each.completion.token_ids[-1:] or each.completion.prompt_token_ids for each in running]
        limits = _limits(running, source.k, model, unseen)
        drafts = drafter.propose(batch, limits)
        check_drafts(drafts, limits, source.k, job.vocab_size)
        bitmask = mask_starts = None
        if grammars is not None:
            (tokens, bitmask, mask_starts), parents = grammars.fill_tree_masks(
                drafts.tokens, drafts.all_parents(), job.device, sampled=drafts.logits is not None
            )
            drafts = drafts._replace(tokens=tokens, parents=drafts.parents and parents)

        wanted = [job.context if each.settings.prompt_logprobs else drafter.prompt_rows for each in running]
        prompt_rows = [min(len(tokens) - 1, most) for tokens, most in zip(unseen, wanted, strict=True)]
        num_rows = [skipped + len(own) + 1 for skipped, own in zip(prompt_rows, drafts.tokens, strict=True)]
        logits = model.forward(unseen, num_rows, drafts.tokens, drafts.parents)

        rows = Rows(
            cu_rows_from_counts(num_rows, device=job.device),
            padded(drafts.tokens, source.k, device=job.device),
            job.ints(prompt_rows) if scores_prompts or drafter.prompt_rows else None,
            bitmask,
            mask_starts,
            None if drafts.parents is None else padded(drafts.parents, source.k, device=job.device),
            drafts.logits,
            drafts.block,
        )
        drafter.observe(logits, rows, batch)
        step = run_step(logits, rows, batch, job.stop_table(batch), top_n, settings[0].processed_logprobs)
        if scores_prompts and running[0].completion.steps == 0:
            _score_prompts(job, running, logits, rows)
        del logits
        paths = [[row for row in path if row >= 0] for path in step.path.tolist()]
        emitted = _record(running, drafts, paths, step)
        yield

        # The newest token has no cache entry yet: it is the next pass's first input.
        model.keep(paths)
        staying = [row for row, request in enumerate(running) if request.completion.finish_reason is None]
        new_tokens = [emitted[row] for row in staying]
        drafter.advance(staying, new_tokens)
        if grammars is not None:
            grammars.advance(staying, new_tokens)
        if len(staying) < len(ids):
            ids, running = [ids[row] for row in staying], [running[row] for row in staying]
            if ids:
                batch = batch.filter(job.ints(ids))
                model.select(staying)


def _limits(running: Sequence[Request], k: int, model: CachedModel, unseen: Sequence[Sequence[int]]) -> Limits:
    rooms = zip(running, model.room([request.length for request in running]), strict=True)
    depths = [min(request.max_tokens - len(request.completion.token_ids) - 1, room, k) for request, room in rooms]
    return Limits(depths, branching=model.takes_trees(max(map(len, unseen))))


def _score_prompts(job: Job, running: Sequence[Request], logits: Tensor, rows: Rows) -> None:
    predicted = [each.completion.prompt_token_ids[1:] if each.settings.prompt_logprobs else [] for each in running]
    token_ids, top_n = pack_token_ids(predicted, device=job.device), [each.settings.top_logprobs for each in running]
    scored = token_logprobs(
        logits, rows.cu_rows, token_ids, max(top_n), num_prompt_rows=rows.num_prompt_rows, prompt=True
    )
    for request, entries in zip(running, unpack_logprobs(scored, list(map(len, predicted)), top_n), strict=True):
        if request.settings.prompt_logprobs:
            request.completion.prompt_logprobs = [None, *entries]


def _record(running: Sequence[Request], drafts: Drafts, paths: list[list[int]], step: Decoded) -> list[list[int]]:
    """Add a step's results to the completions, and return each request's new tokens."""
    num_kept = step.num_kept.tolist()
    emitted = [tokens[:count] for tokens, count in zip(step.new_tokens.tolist(), num_kept, strict=True)]
    endings = torch.stack([step.reason, step.stop_index, step.overshoot, step.status], dim=1).tolist()
    num_scored = [count if each.settings.logprobs else 0 for each, count in zip(running, num_kept, strict=True)]
    if any(num_scored):
        scored = Logprobs(step.token_logprobs, step.ranks, step.top_ids, step.top_logprobs)
        top_n = [each.settings.top_logprobs for each in running]
        for request, entries in zip(running, unpack_logprobs(scored, num_scored, top_n), strict=True):
            request.completion.logprobs += entries
    for row, (request, tokens, parents) in enumerate(zip(running, drafts.tokens, drafts.all_parents(), strict=True)):
        completion, offered = request.completion, set(zip(parents, tokens, strict=True))
        completion.steps += 1
        completion.num_drafted += len(tokens)
        completion.from_draft += [
            (at - 1, token) in offered for at, token in zip(paths[row], emitted[row], strict=True)
        ]
        request.extend(emitted[row], *endings[row])
    return emitted
