"""A float result may differ from the reference exactly where rounding explains it."""

import math

import pytest
import torch

from tests.mutants.drawn import draw_calls
from torch_specops.limits import DRAW_BLOCK
from torch_specops.reference.noise import Noise
from torch_specops.testing.calls import live_requests, returned_by
from torch_specops.testing.ops.decode_step import require_possible_step
from torch_specops.testing.rounding import require_right
from torch_specops.testing.rounding_draws import require_possible_walk
from torch_specops.testing.subject import expected_of

NOISE = Noise(seed=7, position=3)
ONE_ROW = {"cu_rows": torch.tensor([0, 1])}


def passes(op, args, results):
    try:
        require_right(op, args, results)
    except AssertionError:
        return False
    return True


def walk_passes(logits, draft, tokens, **more):
    args = {
        "logits": logits,
        "cu_rows": torch.tensor([0, len(logits)]),
        "drafts": torch.tensor([[draft]]),
        "temperature": torch.ones(1),
        "seeds": torch.tensor([NOISE.seed]),
        "seq_lens": torch.tensor([NOISE.position]),
    }
    results = {"new_tokens": [[*tokens, -1][:2]], "num_new": [len(tokens)], "status": [0]}
    return passes("verify_drafts", args | more, {name: torch.tensor(value).int() for name, value in results.items()})


@pytest.mark.parametrize(("stream", "rival"), [(1, 1), (0, DRAW_BLOCK)], ids=["tokens", "blocks"])
@pytest.mark.parametrize(("lead", "winners"), [(0.0, (True, True)), (3e-5, (False, True)), (-3e-5, (True, False))])
def test_race_has_two_winners_only_at_a_tie(stream, rival, lead, winners):
    logits = torch.full((1, DRAW_BLOCK + 1), -math.inf)
    logits[0, 0], logits[0, rival] = 0.0, NOISE.gumbel(stream, 0) - NOISE.gumbel(stream, 1) + lead
    assert tuple(walk_passes(logits, -1, [token]) for token in (0, rival)) == winners
    assert not walk_passes(logits, -1, [2])


@pytest.mark.parametrize(("excess", "verdicts"), [(0.0, (True, True)), (1e-5, (True, False)), (-1e-5, (False, True))])
def test_draft_is_both_accepted_and_rejected_only_at_the_threshold(excess, verdicts):
    p = NOISE.uniform(2, 0) * (1 + excess)
    logits, q = torch.tensor([[p, 1 - p], [1.0, 0.0]]).log(), torch.tensor([[[1.0, 0.0]]])
    assert tuple(walk_passes(logits, 0, tokens, draft_probs=q) for tokens in ([0, 0], [1])) == verdicts


@pytest.mark.parametrize("op", ["verify_drafts", "verify_tree"])
def test_intervals_hold_the_reference_and_no_other_token(op):
    walks = 0
    for args in draw_calls(op, 45):
        expected = expected_of(op, args)
        for request in live_requests(args)[:4]:
            walk = {name: value[request].tolist() for name, value in expected.items()}
            require_possible_walk(args, request, walk, "the reference's own walk is refused")
            with pytest.raises(AssertionError):
                require_possible_walk(args, request, walk | {"status": (walk["status"] + 1) % 3}, "")
            if walk["num_new"] and "draft_probs" not in args and "draft_logits" not in args:
                walk["new_tokens"][walk["num_new"] - 1] ^= 1
                with pytest.raises(AssertionError):
                    require_possible_walk(args, request, walk, "")
                walks += 1
    assert walks > 20


@pytest.mark.parametrize(("name", "edge"), [("top_p", 0.5), ("min_p", 0.6)])
@pytest.mark.parametrize("shift", [0.0, 1e-5, -1e-5])
def test_cut_has_two_places_only_at_its_edge(name, edge, shift):
    logits = torch.tensor([[0.5, 0.3, 0.2]]).log()
    args = ONE_ROW | {"logits": logits, "temperature": torch.ones(1), name: torch.tensor([edge + shift])}
    cuts = [logits.masked_fill(torch.arange(3) >= kept, -math.inf) for kept in range(4)]
    allowed = [kept for kept, cut in enumerate(cuts) if passes("apply_top_k_top_p_", args, {"logits": cut})]
    assert allowed == ([1, 2] if shift == 0 else [2] if (shift > 0) == (name == "top_p") else [1])
    assert not passes("apply_top_k_top_p_", args, {"logits": cuts[allowed[0]] * (1 + 1e-6)})


def test_penalised_logits_may_round_differently_and_others_may_not():
    history = {"tokens": torch.tensor([[0]]), "lengths": torch.tensor([1]), "prompt_lengths": torch.tensor([0])}
    args = (
        ONE_ROW
        | history
        | {"logits": torch.ones(1, 2), "drafts": torch.tensor([[0]]), "repetition": torch.tensor([1.3])}
    )
    right = expected_of("apply_penalties_", args)["logits"]
    for factors, verdict in (([1 + 2**-23, 1], True), ([1 + 2**-19, 1], False), ([1, 1 + 2**-23], False)):
        assert passes("apply_penalties_", args, {"logits": right * torch.tensor(factors)}) == verdict


def test_the_reference_has_a_witness_for_each_step_and_another_ending_has_none():
    steps = 0
    for args in draw_calls("decode_step_", 27):
        expected = expected_of("decode_step_", args)
        for request in live_requests(args)[:3]:
            kept = {name: expected[name][request].tolist() for name in returned_by("decode_step_")[:7]}
            require_possible_step(args, request, kept, "the reference's own step is refused")
            with pytest.raises(AssertionError):
                require_possible_step(args, request, kept | {"reason": kept["reason"] ^ 1}, "")
            steps += 1
    assert steps > 20


@pytest.mark.parametrize("shift", [0.0, 1e-5, -1e-5])
@pytest.mark.parametrize("control", ["repetition", "top_p"])
def test_step_keeps_either_token_only_at_the_edge_of_a_penalty_or_a_cut(control, shift):
    """Token 0 wins below the edge and token 1 above it: the noise, where there is any, favours token 1."""
    seed = next(seed for seed in range(99) if Noise(seed, 1).gumbel(1, 1) > Noise(seed, 1).gumbel(1, 0) + 2)
    logits, temperature, edge = ([1.3, 1.0], 0.0, 1.3) if control == "repetition" else ([math.log(3), 0.0], 1.0, 0.75)
    lists = {"logits": [logits], "drafts": [[-1]], "tokens": [[0, 0]], "lengths": [1], "prompt_lengths": [1]}
    lists |= {"temperature": [temperature], "seeds": [seed], "min_tokens": [0], "max_tokens": [9], "stop_ids": [[-1]]}

    def call(setting):
        return (
            ONE_ROW
            | {name: torch.tensor(value) for name, value in (lists | {control: [setting]}).items()}
            | {"top_n": 1}
        )

    first, second = (expected_of("decode_step_", call(edge + far)) for far in (-0.1, 0.1))
    verdicts = [passes("decode_step_", call(edge + shift), results) for results in (first, second)]
    assert verdicts == [shift <= 0, shift >= 0]
    for name in ("tokens", "token_logprobs"):
        assert not passes("decode_step_", call(edge + shift), second | {name: first[name]})


def test_logprobs_may_be_torchs_but_not_those_of_a_shorter_row():
    logits = torch.randn(1, 4097)
    logits[0, -1] = 0.5
    args = ONE_ROW | {"logits": logits, "token_ids": torch.tensor([[5]]), "top_n": 0}
    right = expected_of("token_logprobs", args)
    for row, verdict in ((logits, True), (logits[:, :-1], False)):
        assert passes("token_logprobs", args, right | {"token_logprobs": row.log_softmax(1)[:, 5:6]}) == verdict
