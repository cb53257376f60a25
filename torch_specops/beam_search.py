"""A batched beam search step with transformers' semantics that compiles and never waits for the device."""

import math
from typing import Literal, NamedTuple

import torch
from torch import Tensor
from torch.utils._pytree import tree_map

from torch_specops.exporting import exportable
from torch_specops.limits import MAX_BEAMS
from torch_specops.ops.verification import beam_candidates
from torch_specops.packing import StopStrings, VocabTable, with_room

EarlyStopping = bool | Literal["never"]


@exportable
class FinishedBeams(NamedTuple):
    """Each request's W best finished hypotheses, best first. Every field begins [B, W]."""

    scores: Tensor
    """The sum of the logprobs over `num_generated ** length_penalty`; -inf marks an empty place."""
    tokens: Tensor
    """[B, W, L] the prompt and the output, with the token that ended it."""
    lengths: Tensor
    reason: Tensor
    """This and the next two are as `check_stop` returns them."""
    stop_index: Tensor
    overshoot: Tensor


@exportable
class BeamState(NamedTuple):
    """B requests with W beams each. It is a pytree of tensors whose shapes no step changes."""

    scores: Tensor
    """[B, W] the sum of each beam's logprobs, best first; -inf marks a dead beam."""
    tokens: Tensor
    """[B, W, L] each beam's prompt and output."""
    lengths: Tensor
    """[B], the same for all of a request's beams."""
    prompt_lengths: Tensor
    finished: FinishedBeams
    done: Tensor
    """[B] bool. Once it is set, it stays set and `finished` is final."""

    @classmethod
    def start(cls, tokens: Tensor, lengths: Tensor, num_beams: int) -> "BeamState":
        """One live beam for each prompt in `tokens[B, L]`, where L leaves room for the output."""
        if not 1 <= num_beams <= MAX_BEAMS:
            raise ValueError(f"BeamState.start: num_beams must be between 1 and {MAX_BEAMS}, got {num_beams}")
        if tokens.dim() != 2 or lengths.shape != tokens.shape[:1]:
            raise ValueError(
                f"BeamState.start: tokens must be [B, L] and lengths [B], "
                f"got {list(tokens.shape)} and {list(lengths.shape)}"
            )
        histories = tokens.to(torch.int32)[:, None].repeat(1, num_beams, 1)
        empty = torch.full(histories.shape[:2], -math.inf, dtype=torch.float32, device=tokens.device)
        scores = empty.clone()
        scores[:, 0] = 0
        counts = (torch.full_like(empty, padding, dtype=torch.int32) for padding in (0, 0, -1, 0))
        finished = FinishedBeams(empty, histories.clone(), *counts)
        lengths, prompt_lengths = (lengths.to(torch.int32, copy=True) for _ in range(2))
        return cls(scores, histories, lengths, prompt_lengths, finished, torch.zeros_like(lengths, dtype=torch.bool))

    def select(self, requests: Tensor) -> "BeamState":
        """The state of the requests at these batch positions, to drop those that are done."""
        state: BeamState = tree_map(lambda field: field[requests], self)
        return state

    def with_room(self, capacity: int) -> "BeamState":
        """The same state with L at least `capacity`. See `growing` of `beam_step`."""
        finished = self.finished._replace(tokens=with_room(self.finished.tokens, capacity))
        return self._replace(tokens=with_room(self.tokens, capacity), finished=finished)


@exportable
class BeamStep(NamedTuple):
    state: BeamState
    parents: Tensor
    token_ids: Tensor
    status: Tensor


def check_early_stopping(early_stopping: object) -> None:
    if not isinstance(early_stopping, bool) and early_stopping != "never":
        raise ValueError(f'early_stopping must be True, False or "never", got {early_stopping!r}')


def beam_step(
    state: BeamState,
    logprobs: Tensor,
    min_tokens: Tensor,
    max_tokens: Tensor,
    stop_ids: Tensor,
    *,
    stop_strings: StopStrings | None = None,
    vocab: VocabTable | None = None,
    length_penalty: float = 1.0,
    early_stopping: EarlyStopping = False,
    growing: bool = False,
) -> BeamStep:
    """Extend every beam by a token, pool the hypotheses that end, and decide which requests are done.

    A candidate that ends joins the pool only if it is among the step's W best. W others go on, however many end.

    Args:
        state: from `BeamState.start` or the last step. It is not changed.
        logprobs: [B*W, V], beam w of request b on row `b * W + w`, with any bans applied.
        min_tokens: [B]. It holds back stop strings; ban the stop ids with `apply_min_tokens_` first.
        max_tokens: [B]. A beam also ends when it fills L.
        stop_ids: [B, ids], padded with negative ids.
        stop_strings: from `pack_stop_strings`, together with `vocab`.
        vocab: from `pack_vocab`.
        length_penalty: the power of the generated length that divides a finished score. The quotient must fit fp32.
        early_stopping: when a request with W finished hypotheses is done. True: at once. False: when its best beam,
            ended now, would not join them. "never": when it could not at any length.
        growing: L is no limit, because the caller makes room for each token with `state.with_room`. A step copies
            the histories, so it then costs what they hold and not what `max_tokens` allows.

    Returns:
        state: the next state.
        parents: [B, W] int32, the row in 0..B*W-1 that each beam continues; reorder the KV cache by it.
        token_ids: [B, W] int32, each beam's next input. A dead beam has its own row and token 0, so the model can
            run on it.
        status: [B] int32 `Status`. A flagged request is done, with the hypotheses that it had.

    Example:
        >>> state = BeamState.start(torch.tensor([[2, 0, 0]]), torch.tensor([1]), num_beams=2)
        >>> logprobs, eos = torch.tensor([[-1.0, -2.0, -3.0]] * 2), torch.tensor([[0]])
        >>> step = beam_step(state, logprobs, torch.tensor([0]), torch.tensor([2]), eos)
        >>> step.token_ids.tolist(), step.parents.tolist(), step.state.finished.scores.tolist()
        ([[1, 2]], [[0, 0]], [[-1.0, -inf]])
    """
    check_early_stopping(early_stopping)
    if (stop_strings is None) != (vocab is None):
        raise ValueError("beam_step: stop_strings and vocab come together or not at all")
    batch, width, capacity = state.tokens.shape
    num_generated = state.lengths - state.prompt_lengths
    if not growing:
        max_tokens = torch.minimum(max_tokens, capacity - state.prompt_lengths)
    strings = {}
    if stop_strings is not None and vocab is not None:
        histories = {"tokens": state.tokens.flatten(0, 1), "lengths": state.lengths.repeat_interleave(width)}
        strings = {**stop_strings._asdict(), **vocab._asdict(), **histories}
    # With no live beam a request has no candidates, so nothing of a done request changes below.
    beam_scores = state.scores.masked_fill(state.done[:, None], -math.inf)
    best = beam_candidates(logprobs, beam_scores, num_generated, min_tokens, max_tokens, stop_ids, **strings)

    own = torch.arange(width, dtype=torch.int32, device=logprobs.device)
    parents = torch.where(best.parents < 0, own.repeat(2), best.parents)
    token_ids = best.token_ids.clamp(min=0)
    is_next = torch.arange(capacity, device=logprobs.device) == state.lengths[:, None, None]
    tokens = torch.where(is_next, token_ids[:, :, None], _take(state.tokens, parents))
    lengths = state.lengths + ~state.done
    generated = (num_generated + 1).float()

    ended = FinishedBeams(
        best.scores / generated[:, None] ** length_penalty,
        tokens,
        lengths[:, None].expand(-1, 2 * width),
        best.reason,
        best.stop_index,
        best.overshoot,
    )
    pool = [torch.cat([old, new[:, width:]], dim=1) for old, new in zip(state.finished, ended, strict=True)]
    order = pool[0].argsort(dim=1, descending=True, stable=True)[:, :width]
    finished = FinishedBeams(*[_take(field, order) for field in pool])

    # Both are sorted, but taking a column would make inductor compile again when one request is left.
    scores, worst = _live_half(best.scores), finished.scores.amin(dim=1)
    hoped_length = max_tokens.float() if early_stopping == "never" and length_penalty > 0 else generated
    done = ~(scores.amax(dim=1) / hoped_length**length_penalty > worst)
    if early_stopping is True:
        done = done | (worst > -math.inf)

    first_rows = torch.arange(batch, dtype=torch.int32, device=logprobs.device)[:, None] * width
    next_state = BeamState(scores, _live_half(tokens), lengths, state.prompt_lengths, finished, done)
    return BeamStep(next_state, first_rows + parents[:, :width], _live_half(token_ids), best.status)


def _live_half(candidates: Tensor) -> Tensor:
    """A copy, because `contiguous` keeps a slice's strides when B is 1, and the next step would compile again."""
    return candidates[:, : candidates.shape[1] // 2].clone(memory_format=torch.contiguous_format)


def _take(field: Tensor, beams: Tensor) -> Tensor:
    return field[torch.arange(field.shape[0], device=field.device)[:, None], beams]
