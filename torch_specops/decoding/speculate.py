"""The speculative loop: the host's work around the model and the step."""

from collections.abc import Iterator, Sequence

from torch import Tensor
from torch.nn.functional import pad

from torch_specops.decoding.batch import Rows
from torch_specops.decoding.completion import Completion, unpack_logprobs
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
    drafter = source.start(len(ids))

    while ids:
        running = [job.completions[index] for index in ids]
        limits = [min(room, source.k) for room in _room(job, ids)]
        drafts = drafter.propose(batch, limits)
        _check_drafts(drafts, limits, job.vocab_size)
        bitmask = mask_starts = None
        if grammars is not None:
            drafts, bitmask, mask_starts = grammars.fill_masks(drafts, job.device)

        unseen = [request.token_ids[-1:] or request.prompt_token_ids for request in running]
        prompt_rows = [len(tokens) - 1 if settings.prompt_logprobs else 0 for tokens in unseen]
        num_rows = [skipped + len(own) + 1 for skipped, own in zip(prompt_rows, drafts, strict=True)]
        logits = model.forward([tokens + own for tokens, own in zip(unseen, drafts, strict=True)], num_rows)

        packed = pack_token_ids(drafts, device=job.device)
        rows = Rows(
            cu_rows_from_counts(num_rows, device=job.device),
            pad(packed, (0, source.k - packed.shape[1]), value=-1),
            job.ints(prompt_rows) if settings.prompt_logprobs else None,
            bitmask,
            mask_starts,
        )
        step = run_step(logits, rows, batch, job.vocab, top_n)
        if settings.prompt_logprobs and running[0].steps == 0:
            _score_prompts(job, running, logits, rows)
        del logits
        emitted = _record(job, ids, drafts, step)
        yield

        # The newest token has no cache entry yet: it is the next pass's first input.
        model.keep_first([_length(request) - 1 for request in running])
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


def _room(job: Job, ids: Sequence[int]) -> list[int]:
    # The longest request is padded to the longest drafts, and must still fit the context.
    shared_room = job.context - max(_length(job.completions[index]) for index in ids)
    return [min(job.max_tokens[index] - len(job.completions[index].token_ids) - 1, shared_room) for index in ids]


def _check_drafts(drafts: Sequence[Sequence[int]], limits: Sequence[int], vocab_size: int) -> None:
    if len(drafts) != len(limits) or any(len(own) > limit for own, limit in zip(drafts, limits, strict=True)):
        raise ValueError(f"the drafter proposed {list(map(len, drafts))} tokens, where the limits are {limits}")
    if unknown := [token for own in drafts for token in own if not 0 <= token < vocab_size]:
        raise ValueError(f"the drafter proposed token {unknown[0]}, and the model has {vocab_size} tokens")


def _score_prompts(job: Job, running: Sequence[Completion], logits: Tensor, rows: Rows) -> None:
    predicted = [request.prompt_token_ids[1:] for request in running]
    token_ids, top_n = pack_token_ids(predicted, device=job.device), job.settings.top_logprobs
    scored = token_logprobs(logits, rows.cu_rows, token_ids, top_n, num_prompt_rows=rows.num_prompt_rows, prompt=True)
    for request, entries in zip(running, unpack_logprobs(scored, list(map(len, predicted))), strict=True):
        request.prompt_logprobs = [None, *entries]


def _record(job: Job, ids: Sequence[int], drafts: list[list[int]], step: Decoded) -> list[list[int]]:
    """Add a step's results to the completions, and return each request's new tokens."""
    counts = step.num_kept, step.reason, step.stop_index, step.overshoot, step.status
    num_kept, reason, stop_index, overshoot, status = (tensor.tolist() for tensor in counts)
    emitted = [tokens[:count] for tokens, count in zip(step.new_tokens.tolist(), num_kept, strict=True)]
    scored = Logprobs(step.token_logprobs, step.ranks, step.top_ids, step.top_logprobs)
    logprobs = unpack_logprobs(scored, num_kept) if job.settings.logprobs else None
    for row, index in enumerate(ids):
        request = job.completions[index]
        request.steps += 1
        request.num_drafted += len(drafts[row])
        request.token_ids += emitted[row]
        request.from_draft += [token == draft for token, draft in zip(emitted[row], [*drafts[row], -1], strict=False)]
        if logprobs is not None:
            request.logprobs += logprobs[row]
        # A row that could not be sampled does not matter if the request stopped before it.
        if reason[row]:
            job.finish(request, reason[row], stop_index[row], overshoot[row])
        elif status[row]:
            raise dead_end(index, status[row])
    return emitted
