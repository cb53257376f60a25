import math
from collections.abc import Iterator
from typing import Any

import numpy as np
import torch
from torch import Tensor

from torch_specops.limits import GREEDY_BELOW
from torch_specops.ops._processors import CONTROLS, MIN_TOKENS, PENALTIES, PROCESSORS
from torch_specops.testing.calls import Args, plain_form, returned_by, take, used_rows, without, written_by
from torch_specops.testing.ops import rules_of
from torch_specops.testing.ops.apply_bad_words import bad_words
from torch_specops.testing.ops.apply_grammar_bitmask import Masks
from torch_specops.testing.ops.apply_min_tokens import LOWEST
from torch_specops.testing.ops.apply_penalties import history_width, penalties, penalty_bounds
from torch_specops.testing.ops.apply_thinking_budget import marker_widths, thinking
from torch_specops.testing.ops.apply_top_k_top_p import filters_for, threshold_bounds
from torch_specops.testing.ops.check_stop import Strings
from torch_specops.testing.ops.verify_drafts import draft_row, leaning, logit_unit, maybe_block, put_in_doubt
from torch_specops.testing.ops.verify_tree import drafted
from torch_specops.testing.rounding import require_possible_requests, require_right
from torch_specops.testing.rounding_draws import ROUNDING, possible_walks, sum_error
from torch_specops.testing.separate_ops import (
    call,
    in_fp32,
    kept_of,
    processed,
    scoring_call,
    stop,
    taken_by,
    with_counts,
)
from torch_specops.testing.strategies.batch import Batch
from torch_specops.testing.strategies.request import Request, Row
from torch_specops.testing.subject import REFERENCE, Results, differs, expected_of, require, require_equal

# Each optional tensor, and those that may come only with it. A thinking budget rewrites the history, so is drawn apart.
_FOLLOWERS = {
    **{each.together[0]: each.optional for each in CONTROLS if each.together and each.optional},
    **{name: () for each in PROCESSORS if not each.together for name in each.optional},
    **{each.together[0]: () for each in CONTROLS if not each.optional},
    "num_stop_ids": (),
}
del _FOLLOWERS["thinking_budget"]
# The processors whose values need nothing else of the request.
_IN_STEP = [rules.in_step for each in CONTROLS if hasattr(rules := rules_of(each.op), "in_step")]
_LONGEST_WORD = 4
_NO_PENALTIES = {"repetition": 1.0, "frequency": 0.0, "presence": 0.0}


def strategy(batch: Batch) -> Args:
    vocab, width = batch.vocab_and_nodes(most_drafts=17)
    trees, room = batch.trees(width, probability=0.65), history_width(batch) + width + 1
    used = {name for name in _FOLLOWERS if batch.uses(name, 0.7)}
    used |= {name for first in _FOLLOWERS if first in used for name in _FOLLOWERS[first] if batch.uses(name)}
    used |= {name for each in CONTROLS if used.intersection(each.together) for name in each.together}
    if batch.uses("num_acceptable", 0.3) and not (trees and "bitmask" in used):
        used.add("num_acceptable")
    forms = () if trees else (("draft_logits", 0.35), ("draft_probs", 0.6))
    form = next((name for name, probability in forms if batch.uses(name, probability)), None)
    block = maybe_block(batch, form)
    num_ids, num_words = batch.width(70), batch.width(9)
    masks, strings = Masks(batch, vocab), Strings(batch, vocab)
    markers = marker_widths(batch) if batch.uses("thinking_budget") else {}

    def values(request: Request) -> Args:
        temperature, alphabet = request.temperature(), request.alphabet(vocab)
        rows, drafts, likely = drafted(request, vocab, alphabet, logit_unit(temperature))
        # Most processors spare most requests, and the few that can go deep most of all, or no walk would get far.
        # So too for a block, which differs from rejection only after two drafts.
        harm = request.choice((0.0, 0.3)) if len(likely) > 4 or block else 1.0
        severity = harm * request.choice((0.0, 0.0, 0.15, 0.3, 0.7))
        context: Args = _history_and_limits(request, alphabet, room) | {"drafts": drafts}
        rivals = [*likely, *drafts, *alphabet]
        stops = _aimed(request, rivals, vocab, num_ids, severity)
        for row in rows:
            _bring_close(request, row, alphabet, logit_unit(temperature), severity)
        words = bad_words(request, context, vocab, num_words, _LONGEST_WORD, num_words * _LONGEST_WORD + 1)
        optional = {
            **_biases(request, [*likely, *alphabet], vocab, num_ids, severity),
            **(penalties(request) if request.chance(0.6 * harm + severity) else _NO_PENALTIES),
            **_aim_words(request, words, rivals, severity),
            "num_words": request.count(num_words),
            "word_starts": request.choice((0, request.count(context["lengths"]))),
            **{
                name: value
                for draw in _IN_STEP
                for name, value in draw(request, rivals, vocab, num_ids, severity).items()
            },
            **{name: request.count(num_ids) for name in ("num_bias_ids", "num_stop_ids")},
            **filters_for(request, rows, vocab, temperature, dict.fromkeys(used)),
            "num_acceptable": request.choice((request.count(width), request.randint(0, 1))),
        }
        if request.chance(0.3 * harm):
            # Beside the other filters, min-p is seldom the one that decides.
            optional |= {"min_p": 0.95, "top_k": 0, "top_p": 1.0}
        given: Args = {}
        if form:
            given[form] = _draft_rows(request, rows, drafts, (width, vocab), logit_unit(temperature), form, bool(block))
        for row in rows:
            _leave_only(request, row, [token for token in stops if 0 <= token < vocab], severity / 2)
        if request.chance(harm * (0.8 if 32 * masks.words >= vocab else 0.2)):
            masks.rows[request] = [masks.row(request) for _ in rows]
            for row, bits in zip(rows, masks.rows[request], strict=True):
                # Another row's mask would mostly ban this row's leader.
                bits[[token for token in rivals if token < len(bits)]] = request.chance(0.3)
                bits[row.argmax() : row.argmax() + 1] = not request.chance(severity / 3)
        if "bias" in used:
            _leave_to_bias(request, rows, optional)
            if rows and num_ids and context["tokens"] and request.chance(0.2 * harm):
                _win_if_biased_first(rows[0], context["tokens"][-1], optional)
        has_output = context["lengths"] > context["prompt_lengths"]
        if "frequency" in used and rows and has_output and request.chance(0.2 * harm):
            _lose_by_a_hair(rows[0], context["tokens"][-1], optional)
        text = strings.values(request, context["tokens"], likely)
        if text and not request.chance(0.1 + severity):
            text["stop_lengths"] = [0] * len(text["stop_lengths"])
        if markers:
            thinks = request.chance(0.1 + severity)
            history, seen = (context["tokens"], drafts) if thinks else ([], drafts.copy())
            given |= thinking(request, history, seen, vocab, markers) | ({} if thinks else {"thinking_budget": -1})
        return {
            **context,
            "logits": [request.maybe_flagged(row, 0.3 * harm / max(request.rows, 2)) for row in rows],
            "drafts": request.spoiled(drafts, vocab, "negative_drafts") if request.chance(0.3 * harm) else drafts,
            "temperature": temperature,
            "seeds": request.noise_key()[0],
            "stop_ids": stops,
            **text,
            **{name: value for name, value in optional.items() if name in used},
            **given,
        }

    lists = {"drafts": width, "tokens": room, "word_tokens": num_words * _LONGEST_WORD + 1, **markers}
    args = batch.pack(values, logits=vocab, **lists)
    args |= batch.rows() | trees | strings.shared_values() | (masks.pack(width) if "bitmask" in used else {})
    if batch.uses("top_n", 0.6):
        args |= {"top_n": batch.width(35)}
        args |= {"processed_logprobs": True} if batch.uses("processed_logprobs") else {}
    return args | block


def _history_and_limits(request: Request, alphabet: list[int], room: int) -> Args:
    """A history that the longest walk, or `max_tokens` before that, often fills to its last column."""
    longest = max((len(request.ancestors(row)) + 1 for row in range(request.rows)), default=0)
    left = request.limit(request.choice((longest + 5, longest + 5, longest + 1, longest, request.randint(-1, longest))))
    length = request.count(room - max(min(longest, left), 0))
    generated = request.choice((length, request.count(length), request.randint(0, min(length, 3))))
    return {
        "tokens": request.sequence(alphabet, length),
        "lengths": length,
        "prompt_lengths": length - generated,
        "min_tokens": request.limit(request.choice((0, generated + request.randint(0, longest + 1)))),
        "max_tokens": max(generated + left, 0),
    }


def _bring_close(request: Request, row: Row, tokens: list[int], unit: float, severity: float) -> None:
    """Put tokens that the history holds just behind the leader, where a penalty decides between them."""
    top = row.max()
    for token in tokens:
        if row[token] < top and request.chance(severity):
            row[token] = top - unit * request.uniform(0.1, 2)


def _leave_only(request: Request, row: Row, tokens: list[int], probability: float) -> None:
    """As a finished grammar does."""
    if tokens and request.chance(probability):
        row[:] = request.choice((-math.inf, *LOWEST))
        row[tokens[:2]] = 1.0


def _aimed(request: Request, rivals: list[int], vocab: int, count: int, severity: float) -> list[int]:
    """Ids of which a few are in the running. The others are elsewhere, or padding."""
    others = [request.position(vocab) for _ in range(count)]
    ids = [-1 if token in rivals else token for token in others]
    for _ in range(2):
        if ids and request.chance(severity):
            ids[request.position(count)] = request.choice(rivals)
    return request.spoiled(ids, vocab)


def _biases(request: Request, rivals: list[int], vocab: int, count: int, severity: float) -> Args:
    ids = _aimed(request, rivals, vocab, count, 0.9)
    sizes = (1.0, -2.0, 0.1, 30.0, -100.0, *([-math.inf, 6e4] if request.chance(severity) else []))
    return {
        "bias_ids": [-1 if token in ids[:index] else token for index, token in enumerate(ids)],
        "bias": request.choices(sizes, k=count),
    }


def _leave_to_bias(request: Request, rows: list[Row], biases: Args) -> None:
    """Move some logits so that their bias brings them back. It then matters when the bias is added."""
    for token, bias in zip(biases["bias_ids"], biases["bias"], strict=True):
        if abs(bias) <= 100 and request.chance(0.7, "ties"):
            for row in rows:
                row[max(token, 0) : max(token + 1, 0)] -= bias


def _win_if_biased_first(row: Row, token: int, values: Args) -> None:
    """A token of the history leads if the repetition penalty follows its bias, and trails in the other order."""
    if 0 <= token < len(row):
        row[token] = -600.0
        values["bias_ids"] = [token, *(-1 if other == token else other for other in values["bias_ids"][1:])]
        values |= {"bias": [1000.0, *values["bias"][1:]], "repetition": 2.0}


def _lose_by_a_hair(row: Row, token: int, values: Args) -> None:
    """A token of the output ties with the next one, but for a penalty that 16 bits would round away."""
    if 0 <= token < len(row) - 1:
        row[token : token + 2] = 512.0
        values |= _NO_PENALTIES | {"frequency": 2**-8, "top_k": 1}


def _aim_words(request: Request, words: Args, rivals: list[int], severity: float) -> Args:
    tokens = words["word_tokens"]
    for end in sorted(set(words["word_offsets"]) - {0}):
        if request.chance(severity / 2):
            tokens[end - 1] = request.choice(rivals)
        elif tokens[end - 1] in rivals:
            tokens[end - 1] = -1
    return words


def _draft_rows(
    request: Request, rows: list[Row], drafts: list[int], shape: tuple[int, int], unit: float, form: str, block: bool
) -> Row:
    given, contested = np.zeros(shape), block and request.chance(0.85)
    for j, draft in enumerate(drafts):
        if contested:
            put_in_doubt(request, rows[j], unit, draft)
        given[j] = draft_row(request, rows[j], unit, draft, form, leaning(request, j) if contested else 0)
    return given


class _Rows:
    """One request's sampling rows after the processors, and the bounds that the penalties' rounding sets them."""

    def __init__(self, args: Args, request: int) -> None:
        plain = plain_form("decode_step_", take("decode_step_", args, [request]))
        place = CONTROLS.index(PENALTIES)
        self.call = processed(expected_of, in_fp32(with_counts(plain)), CONTROLS[:place])
        later, penalised = (*CONTROLS[place + 1 :], MIN_TOKENS), taken_by("apply_penalties_", self.call)
        self.exact, self.low, self.high = (
            processed(expected_of, self.call | {"logits": logits}, later)["logits"][used_rows(self.call)[0]]
            for logits in (expected_of("apply_penalties_", penalised)["logits"], *penalty_bounds(penalised))
        )

    def versions(self, j: int, token: int) -> Iterator[Tensor]:
        """Row j after the filters. Rounding does most for a token where it lifts that one and lowers the rest."""
        exact, low, high, claimed = self.exact[j], self.low[j], self.high[j], torch.arange(len(self.low[j])) == token
        for row in (exact, *(row for row in (low, high, high.where(claimed, low)) if differs(row, exact).any())):
            loose, tight = threshold_bounds(self.call, 0, row) or (-math.inf, -math.inf)
            between = [value for value in row[claimed].tolist() if loose < value < tight]
            yield from (row.masked_fill(row < threshold, -math.inf) for threshold in {loose, tight, *between})

    def allow_scores(self, j: int, token: int, scores: Results) -> bool:
        """Whether one entry of the processed logprobs is that of some row between the bounds."""
        survives = torch.stack(list(self.versions(j, token))) > -math.inf
        surely, maybe, low, high = survives.all(0), survives.any(0), self.low[j].double(), self.high[j].double()
        temperature, others = self.call["temperature"].float().item(), torch.arange(len(low)) != token
        if not (low[others] > high[token]).sum() < scores["ranks"] <= 1 + (high[others] > low[token]).sum():
            return False
        listed = scores["top_ids"][scores["top_ids"] >= 0].long()
        ids, padding = torch.cat([torch.tensor([token]), listed]), slice(len(listed), None)
        # Each listed token could be the best one left, and the list ends early only if none need be left.
        left = low.where(surely, -math.inf)
        for place, best in enumerate(listed.tolist()):
            if (
                best in listed[:place]
                or not maybe[best]
                or (left[:best] >= high[best]).any()
                or left.max() > high[best]
            ):
                return False
            left[best] = -math.inf
        unlisted = scores["top_logprobs"][padding]
        if (scores["top_ids"][padding] != -1).any() or (len(unlisted) and max(*unlisted, left.max()) != -math.inf):
            return False
        low, high = ((each - high.max()) / (temperature if temperature >= GREEDY_BELOW else 1) for each in (low, high))
        least, most = low[ids] - high[maybe].logsumexp(0), (high[ids] - low[surely].logsumexp(0)).clamp(max=0)
        got, error = (
            torch.cat([scores["token_logprobs"][None], scores["top_logprobs"][: len(listed)]]),
            sum_error(len(low)),
        )
        least, most = least * (1 + 4 * ROUNDING) - error, most * (1 - 4 * ROUNDING) + error
        return bool(((least.float() <= got) & (got <= most.float())).all())


def require_possible_step(args: Args, request: int, got: dict[str, Any], message: str) -> None:
    """`got` holds the request's integer results, without those of the logprobs."""
    rows = _Rows(args, request)
    for walk in possible_walks(rows.call, 0, lambda j, depth: rows.versions(j, got["new_tokens"][depth])):
        padding = [-1] * (len(got["path"]) - len(walk.path))
        lists = {"new_tokens": walk.tokens + padding, "path": walk.path + padding, "num_new": len(walk.path)}
        verified = {name: torch.tensor([value]) for name, value in (lists | {"status": walk.status}).items()}
        kept = kept_of(verified | stop(expected_of, rows.call | verified))
        if got == {name: value[0].tolist() for name, value in kept.items()}:
            return
    raise AssertionError(message)


def _require_processed_scores(args: Args, kept: Results, scores: Results) -> None:
    padding = expected_of("token_logprobs", scoring_call(args, kept | {"path": torch.full_like(kept["path"], -1)}))
    got, expected = ({name: each[name][kept["path"] < 0] for name in scores} for each in (scores, padding))
    require_equal(got, expected, "padding")
    for request in kept["num_kept"].nonzero()[:, 0].tolist():
        rows = _Rows(args, request)
        for depth, j in enumerate(kept["path"][request, : kept["num_kept"][request]].tolist()):
            entry = {name: value[request, depth] for name, value in scores.items()}
            possible = rows.allow_scores(j, int(kept["new_tokens"][request, depth]), entry)
            require(possible, f"token {depth} of request {request} gets {entry}, beyond rounding of its processed row")


def require_within_rounding(args: Args, got: Results, expected: Results) -> None:
    """The tokens must be possible. The logprobs and the histories must then be those of these very tokens."""
    scores, histories = {name: got[name] for name in returned_by("token_logprobs")}, written_by("decode_step_")
    kept, expected = (without(each, *scores, *histories) for each in (got, expected))
    require_possible_requests(args, kept, expected, require_possible_step)
    if args.get("processed_logprobs"):
        _require_processed_scores(args, kept, scores)
    else:
        require_right("token_logprobs", scoring_call(args, kept), scores)
    appended = call(expected_of, "append_tokens_", args | kept, num_new=kept["num_kept"])
    require_equal({name: got[name] for name in histories}, appended, REFERENCE)
