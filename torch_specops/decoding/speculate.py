"""The speculative loop: the host's work around the model and the step."""

from collections.abc import Iterator, Sequence

import torch
from torch import Tensor

from torch_specops.decoding.batch import Rows
from torch_specops.decoding.completion import Completion, unpack_logprobs
from torch_specops.decoding.drafter import Drafts, Limits, Target, check_drafts
from torch_specops.decoding.job import Job, dead_end
from torch_specops.decoding.model import CachedModel
from torch_specops.decoding.step import compiled, speculative_step
from torch_specops.ops.decode_step import Decoded
from torch_specops.ops.token_logprobs import Logprobs, token_logprobs
from torch_specops.packing import cu_rows_from_counts, pack_token_ids


def speculate(job: Job, ids: Sequence[int]) -> Iterator[None]:
    """Decode these requests into `job.completions`, yielding after each forward pass."""
    settings, source = job.settings, job.settings.draft_source
    run_step = compiled(speculative_step) if settings.compile else speculative_step
    top_n = settings.top_logprobs if settings.logprobs else None
    model, batch, grammars = CachedModel(job.model, len(ids)), job.batch(ids), job.grammars(len(ids))
    drafter = source.start(len(ids), Target(job.vocab_size, job.device, job.token_bytes))
    wanted_prompt_rows = job.context if settings.prompt_logprobs else drafter.prompt_rows

    while ids:
        running = [job.completions[index] for index in ids]
        unseen = [request.token_ids[-1:] or request.prompt_token_ids for request in running]
        limits = _limits(job, ids, model, unseen)
        drafts = drafter.propose(batch, limits)
        check_drafts(drafts, limits, source.k, job.vocab_size)
        bitmask = mask_starts = None
        if grammars is not None:
            (tokens, bitmask, mask_starts), parents = grammars.fill_tree_masks(
                drafts.tokens, drafts.all_parents(), job.device, sampled=drafts.logits is not None
            )
            drafts = drafts._replace(tokens=tokens, parents=drafts.parents and parents)

        prompt_rows = [min(len(tokens) - 1, wanted_prompt_rows) for tokens in unseen]
        num_rows = [skipped + len(own) + 1 for skipped, own in zip(prompt_rows, drafts.tokens, strict=True)]
        logits = model.forward(unseen, num_rows, drafts.tokens, drafts.parents)

        rows = Rows(
            cu_rows_from_counts(num_rows, device=job.device),
            _padded(job, drafts.tokens, source.k),
            job.ints(prompt_rows) if wanted_prompt_rows else None,
            bitmask,
            mask_starts,
            None if drafts.parents is None else _padded(job, drafts.parents, source.k),
            drafts.logits,
        )
        drafter.observe(logits, rows, batch)
        step = run_step(logits, rows, batch, job.vocab, top_n)
        if settings.prompt_logprobs and running[0].steps == 0:
            _score_prompts(job, running, logits, rows)
        del logits
        paths = [[row for row in path if row >= 0] for path in step.path.tolist()]
        emitted = _record(job, ids, drafts, paths, step)
        yield

        # The newest token has no cache entry yet: it is the next pass's first input.
        model.keep(paths)
        staying = [row for row, request in enumerate(running) if request.finish_reason is None]
        new_tokens = [emitted[row] for row in staying]
        drafter.advance(staying, new_tokens)
        if grammars is not None:
            grammars.advance(staying, new_tokens)
        if len(staying) < len(ids):
            ids = [ids[row] for row in staying]
            if ids:
                batch = batch.filter(job.ints(ids))
                model.select(staying)


def _length(request: Completion) -> int:
    return len(request.prompt_token_ids) + len(request.token_ids)


def _limits(job: Job, ids: Sequence[int], model: CachedModel, unseen: Sequence[Sequence[int]]) -> Limits:
    k, room = job.settings.draft_source.k, model.room([_length(job.completions[index]) for index in ids])
    depths = [min(job.max_tokens[index] - len(job.completions[index].token_ids) - 1, room, k) for index in ids]
    return Limits(depths, branching=k <= room and model.takes_trees(max(map(len, unseen))))


def _padded(job: Job, rows: Sequence[list[int]], width: int) -> Tensor:
    return torch.tensor([row + [-1] * (width - len(row)) for row in rows], dtype=torch.int32, device=job.device)


def _score_prompts(job: Job, running: Sequence[Completion], logits: Tensor, rows: Rows) -> None:
    predicted = [request.prompt_token_ids[1:] for request in running]
    token_ids, top_n = pack_token_ids(predicted, device=job.device), job.settings.top_logprobs
    scored = token_logprobs(logits, rows.cu_rows, token_ids, top_n, num_prompt_rows=rows.num_prompt_rows, prompt=True)
    for request, entries in zip(running, unpack_logprobs(scored, list(map(len, predicted))), strict=True):
        request.prompt_logprobs = [None, *entries]


def _record(job: Job, ids: Sequence[int], drafts: Drafts, paths: list[list[int]], step: Decoded) -> list[list[int]]:
    """Add a step's results to the completions, and return each request's new tokens."""
    counts = step.num_kept, step.reason, step.stop_index, step.overshoot, step.status
    num_kept, reason, stop_index, overshoot, status = (tensor.tolist() for tensor in counts)
    emitted = [tokens[:count] for tokens, count in zip(step.new_tokens.tolist(), num_kept, strict=True)]
    scored = Logprobs(step.token_logprobs, step.ranks, step.top_ids, step.top_logprobs)
    logprobs = unpack_logprobs(scored, num_kept) if job.settings.logprobs else None
    for row, (index, tokens, parents) in enumerate(zip(ids, drafts.tokens, drafts.all_parents(), strict=True)):
        request = job.completions[index]
        request.steps += 1
        request.num_drafted += len(tokens)
        request.token_ids += emitted[row]
        offered = set(zip(parents, tokens, strict=True))
        request.from_draft += [(at - 1, token) in offered for at, token in zip(paths[row], emitted[row], strict=True)]
        if logprobs is not None:
            request.logprobs += logprobs[row]
        # A row that could not be sampled does not matter if the request stopped before it.
        if reason[row]:
            job.finish(request, reason[row], stop_index[row], overshoot[row])
        elif status[row]:
            raise dead_end(index, status[row])
    return emitted
