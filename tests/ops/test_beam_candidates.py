import torch

from tests.mutants.declare import mutant
from tests.ops.calls import DIGITS, INF, STOP_RULES, call, strings

VALID = {
    **STOP_RULES,
    "logprobs": [[-4.0, -3.0, -2.0, -1.0]] * 4,
    "beam_scores": [[0.0, -0.5]] * 2,
    "tokens": [[1, 2, 1]] * 4,
    "lengths": [3] * 4,
}
LAUNCHES = {"gpu": 2, "npu": 2}


def beams(device, logprobs, beam_scores, stop_ids, **options):
    """(parent, token) of the candidates that go on, and of those that end."""
    args = {"num_generated": [2], "min_tokens": [0], "max_tokens": [9], "stop_ids": [stop_ids], **options}
    _, [parents], [tokens], *_ = call("beam_candidates", device, logprobs=logprobs, beam_scores=[beam_scores], **args)
    pairs, width = list(zip(parents, tokens, strict=True)), len(beam_scores)
    return [[pair for pair in half if pair[0] >= 0] for half in (pairs[:width], pairs[width:])]


def test_stop_string_ends_only_the_beam_that_spells_it(device):
    row = [-INF] * 6 + [-1.0, -INF, -5.0]
    history = {"tokens": [[4, 5], [4, 7]], "lengths": [2, 2], **strings([["56"]], DIGITS)}
    assert beams(device, [row, row], [0.0, -0.5], [-1], **history) == [[(1, 6), (0, 8)], [(0, 6)]]


def test_enough_beams_live_when_the_best_candidates_are_all_stop_ids(device):
    row = [-1.0, -2.0, -3.0]
    assert beams(device, [row, row], [0.0, -0.5], [0, 1]) == [[(0, 2), (1, 2)], [(0, 0), (1, 0)]]


def test_enough_beams_live_when_nearly_every_token_spells_a_stop_string(device):
    row = [-float(token) for token in range(40)]
    history = {"tokens": [[39, 39]] * 2, "lengths": [2, 2], **strings([[" "]], [b" a"] * 39 + [b"b"])}
    assert beams(device, [row, row], [0.0, -0.5], [-1], **history) == [[(0, 39), (1, 39)], [(0, 0), (1, 0)]]


@mutant("beam_candidates")
def beams_ignore_stop_strings(call):
    """Stop strings never reach beam search."""
    return call.run(stop_bytes=None)


@mutant("beam_candidates")
def beams_end_only_on_eos(call):
    """Only the first stop id ends a beam."""
    return call.run(stop_ids=call.stop_ids[:, :1])


@mutant("beam_candidates")
def beams_ignore_min_tokens(call):
    """A stop string ends a beam before `min_tokens`."""
    return call.run(min_tokens=torch.zeros_like(call.min_tokens))


@mutant("beam_candidates")
def too_few_live_beams(call):
    """Only the best 2W candidates are looked at, however many of them stop."""
    batch, width = call.beam_scores.shape
    vocab = call.logprobs.shape[1]
    live = call.beam_scores.isfinite().reshape(-1, 1)
    scores = torch.where(live, call.beam_scores.float().reshape(-1, 1) + call.logprobs.float(), -torch.inf)
    ranks = scores.reshape(batch, width * vocab).argsort(dim=1, descending=True, stable=True).argsort(dim=1)
    return call.run(logprobs=call.logprobs.masked_fill(ranks.reshape(batch * width, vocab) >= 2 * width, -torch.inf))


@mutant("beam_candidates")
def beams_share_one_history(call):
    """Stop strings are matched against the history of the request's best beam."""
    if call.tokens is None:
        return call.run()
    batch, width = call.beam_scores.shape
    best = call.beam_scores.nan_to_num(-torch.inf, -torch.inf, -torch.inf).argmax(1)
    rows = (torch.arange(batch) * width + best).repeat_interleave(width)
    return call.run(tokens=call.tokens[rows], lengths=call.lengths[rows])
