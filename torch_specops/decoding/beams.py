"""The beam search loop: the host's work around the model and `beam_step`."""

import math
from collections.abc import Iterator, Sequence

from torch import Tensor

from torch_specops.beam_search import BeamState, BeamStep, EarlyStopping, beam_step
from torch_specops.decoding.batch import Batch, Rows
from torch_specops.decoding.completion import Hypothesis
from torch_specops.decoding.constrain import constrain_
from torch_specops.decoding.job import Job
from torch_specops.decoding.request import Request
from torch_specops.decoding.stateful import cached_model
from torch_specops.decoding.step import compiled
from torch_specops.enums import Status
from torch_specops.packing import StopStrings, VocabTable, cu_rows_from_counts


def search(job: Job, ids: Sequence[int]) -> Iterator[None]:
    """Search for these requests' best continuations, yielding after each forward pass."""
    settings = job.requests[ids[0]].settings
    width = settings.num_beams
    run_step = compiled(_constrained_step) if settings.compile else _constrained_step
    model = cached_model(job.model, job.architecture, len(ids))
    batch, grammars = job.batch(ids), job.grammars(ids, width)
    state = BeamState.start(batch.tokens, batch.lengths, width)

    # Each prompt is fed once, and its beams share the result.
    logits = model.forward([job.completions[index].prompt_token_ids for index in ids], [1] * len(ids))
    logits = logits.repeat_interleave(width, dim=0)
    model.select([row for row in range(len(ids)) for _ in range(width)])

    while True:
        count = len(ids) * width
        state = state.with_room(max(job.requests[index].length + job.completions[index].steps for index in ids) + 1)
        rows = Rows(cu_rows_from_counts([1] * count, device=job.device), batch.tokens.new_empty(count, 0))
        if grammars is not None:
            _, bitmask, mask_starts = grammars.fill_masks([[]] * count, job.device)
            rows = rows._replace(bitmask=bitmask, mask_starts=mask_starts)
        vocab = job.stop_table(batch)
        step = run_step(logits, rows, batch, state, vocab, settings.length_penalty, settings.early_stopping)
        state, done = step.state, step.state.done.tolist()
        for row, (index, status) in enumerate(zip(ids, step.status.tolist(), strict=True)):
            job.completions[index].steps += 1
            if done[row]:
                _finish(job.requests[index], state, row, status)
        yield

        staying = [row for row in range(len(ids)) if not done[row]]
        if not staying:
            return
        parents, token_ids = (ids_[staying].flatten().tolist() for ids_ in (step.parents, step.token_ids))
        if len(staying) < len(ids):
            ids = [ids[row] for row in staying]
            batch, state = batch.filter(job.ints(ids)), state.select(job.ints(staying))
        inputs = [[token] for token in token_ids]
        if grammars is not None:
            live = state.scores.isfinite().flatten().tolist()
            grammars.advance(parents, [tokens if alive else [] for tokens, alive in zip(inputs, live, strict=True)])
        model.select(parents)
        logits = model.forward(inputs, [1] * len(inputs))


def _constrained_step(
    logits: Tensor,
    rows: Rows,
    batch: Batch,
    state: BeamState,
    vocab: VocabTable | None,
    length_penalty: float,
    early_stopping: EarlyStopping,
) -> BeamStep:
    """As in transformers, the processors act on logprobs, which are not normalised again."""
    width = state.scores.shape[1]
    beams = Batch._make(None if field is None else field.repeat_interleave(width, dim=0) for field in batch)
    beams = beams._replace(tokens=state.tokens.flatten(0, 1), lengths=state.lengths.repeat_interleave(width))
    logprobs = logits.log_softmax(dim=-1)
    constrain_(logprobs, rows, beams)
    strings = None
    if batch.stop_bytes is not None and batch.stop_lengths is not None:
        strings = StopStrings(batch.stop_bytes, batch.stop_lengths)
    return beam_step(
        state,
        logprobs,
        batch.min_tokens,
        batch.max_tokens,
        batch.stop_ids,
        stop_strings=strings,
        vocab=vocab,
        length_penalty=length_penalty,
        early_stopping=early_stopping,
        growing=True,
    )


def _finish(request: Request, state: BeamState, row: int, status: int) -> None:
    """Keep the best hypotheses that fit the schema. If none does, the request has the best one's error."""
    completion, hypotheses = request.completion, []
    for score, tokens, length, *stop in zip(*(field[row].tolist() for field in state.finished), strict=True):
        if score > -math.inf:
            hypotheses.append(Hypothesis(token_ids=tokens[len(completion.prompt_token_ids) : length], score=score))
            request.finish(hypotheses[-1], *stop)
    if status == Status.NOT_FINITE or not hypotheses:
        request.fail(status)
        return
    completion.beams = [each for each in hypotheses if each.error is None][: request.settings.n_best]
    best = (completion.beams or hypotheses)[0]
    vars(completion).update(vars(best), from_draft=[False] * len(best.token_ids))
