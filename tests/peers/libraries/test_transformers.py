"""Our ops against transformers' prompt lookup, logits warpers and logits processors."""

import pytest
import torch
import transformers
from transformers.generation.candidate_generator import PromptLookupCandidateGenerator

import torch_specops as specops
from tests.peers.draws import history, seeded, seeds, table, unpadded

VOCAB, K = 301, 4
ALL_ROWS = torch.tensor([0, K + 1])


def prompt_lookup(tokens, max_n, eos=VOCAB):
    generator = PromptLookupCandidateGenerator(torch.tensor([eos]), K, max_n, max_length=10_000)
    return generator.get_candidates(torch.tensor([tokens]))[0][0, len(tokens) :].tolist()


def both_cuts(logits, temperature=1.0, top_k=0, top_p=1.0, min_p=0.0, order=("min_p", "top_k", "top_p")):
    """Which tokens we cut, and which transformers' warpers cut when they run in `order`."""
    ours, cuts = logits.clone(), {"top_k": top_k, "top_p": top_p, "min_p": min_p}
    tensors = {name: torch.tensor([value]) for name, value in cuts.items()}
    specops.apply_top_k_top_p_(ours, torch.tensor([0, len(logits)]), torch.tensor([temperature]), **tensors)
    warpers = {
        "min_p": transformers.MinPLogitsWarper,
        "top_k": transformers.TopKLogitsWarper,
        "top_p": transformers.TopPLogitsWarper,
    }
    theirs = transformers.TemperatureLogitsWarper(temperature)(None, logits)
    for name in order:
        if cuts[name]:
            theirs = warpers[name](cuts[name])(None, theirs)
    return ours.isinf(), theirs.isinf()


def row_by_row(processor, logits, tokens, drafts):
    """What plain decoding would do on each sampling row, having generated the drafts before it."""
    return torch.cat([processor(torch.tensor([tokens + drafts[:j]]), logits[j : j + 1].clone()) for j in range(K + 1)])


def speculative_step(rng):
    tokens, drafts = rng.choices(range(4), k=rng.randint(4, 12)), rng.choices(range(5), k=K)
    return torch.randn(K + 1, VOCAB), tokens, drafts


@seeds
@pytest.mark.parametrize("max_n", [1, 2, 6])
def test_prompt_lookup_matches(seed, max_n):
    rng = seeded(seed)
    histories = [history(rng, 100) for _ in range(40)]
    ours = unpadded(*specops.ngram_propose(*table(histories, 100), 1, max_n, K))
    assert ours == [prompt_lookup(tokens, max_n) for tokens in histories]
    assert any(ours) and not all(ours)


def test_difference_prompt_lookup_cuts_its_draft_before_eos():
    tokens = [1, 2, 9, 3, 1]
    assert prompt_lookup(tokens, 2, eos=9) == [2]
    assert specops.ngram_propose(*table([tokens], 5), 1, 2, K).drafts.tolist() == [[2, 9, 3, 1]]


@seeds
@pytest.mark.parametrize("temperature", [0.5, 1.0, 1.9])
@pytest.mark.parametrize(
    "cuts",
    [
        {"top_k": 1},
        {"top_k": 40},
        {"top_p": 0.3},
        {"top_p": 0.95},
        {"min_p": 0.02},
        {"top_k": 20, "top_p": 0.8},
        {"top_k": 20, "top_p": 0.8, "min_p": 0.1},
    ],
    ids=str,
)
def test_the_warpers_cut_the_same_tokens(seed, temperature, cuts):
    seeded(seed)
    ours, theirs = both_cuts(2 * torch.randn(8, VOCAB), temperature, **cuts)
    assert torch.equal(ours, theirs) and ours.any()


def test_difference_top_p_keeps_equal_logits_together():
    ours, theirs = both_cuts(torch.zeros(1, 4), top_p=0.4)
    assert (ours.sum(), theirs.sum()) == (0, 2)


def test_difference_generate_applies_min_p_after_top_p():
    logits = torch.tensor([[0.5, 0.3, 0.1, 0.1]]).log()
    ours, theirs = both_cuts(logits, top_p=0.6, min_p=0.5, order=("top_p", "min_p"))
    assert (ours.sum(), theirs.sum()) == (3, 2)
    for cut in ({"top_p": torch.tensor([0.6])}, {"min_p": torch.tensor([0.5])}):
        specops.apply_top_k_top_p_(logits, torch.tensor([0, 1]), torch.ones(1), **cut)
    assert torch.equal(logits.isinf(), theirs)


@seeds
@pytest.mark.parametrize("penalty", [0.7, 1.3])
def test_the_repetition_penalty_matches(seed, penalty):
    logits, tokens, drafts = speculative_step(seeded(seed))
    theirs = row_by_row(transformers.RepetitionPenaltyLogitsProcessor(penalty), logits, tokens, drafts)
    step = *table([tokens], 16), torch.tensor([3]), torch.tensor([drafts])
    specops.apply_penalties_(logits, ALL_ROWS, *step, repetition=torch.tensor([penalty]))
    assert torch.equal(logits, theirs)


@seeds
def test_bad_words_match_when_they_may_begin_in_the_prompt(seed):
    rng = seeded(seed)
    logits, tokens, drafts = speculative_step(rng)
    words = [[*rng.choices(range(4), k=rng.randint(0, 3)), rng.randrange(VOCAB)] for _ in range(40)]
    theirs = row_by_row(transformers.NoBadWordsLogitsProcessor(words), logits, tokens, drafts)
    step = *table([tokens], 16), torch.tensor([0]), torch.tensor([drafts])
    specops.apply_bad_words_(logits, ALL_ROWS, *step, *specops.pack_bad_words([words]))
    assert torch.equal(logits, theirs) and not torch.equal(logits[0].isinf(), logits[1:].isinf().any(0))


def test_difference_a_bad_word_may_begin_in_the_prompt_for_transformers():
    ours, tokens, words = torch.zeros(1, 4), [0, 1], [[1, 2]]
    theirs = transformers.NoBadWordsLogitsProcessor(words)(torch.tensor([tokens]), ours.clone())
    step = *table([tokens], 2), torch.tensor([len(tokens)]), specops.pack_token_ids([[]])
    specops.apply_bad_words_(ours, torch.tensor([0, 1]), *step, *specops.pack_bad_words([words]))
    assert (ours.isinf().sum(), theirs.isinf().sum()) == (0, 1)


@pytest.mark.parametrize("minimum", range(1, 9))
def test_min_new_tokens_matches(minimum):
    logits, tokens, drafts = speculative_step(seeded(minimum))
    processor = transformers.MinNewTokensLengthLogitsProcessor(len(tokens) - 2, minimum, [7, 300])
    theirs = row_by_row(processor, logits, tokens, drafts)
    specops.apply_min_tokens_(logits, ALL_ROWS, torch.tensor([2]), torch.tensor([minimum]), torch.tensor([[7, 300]]))
    assert torch.equal(logits, theirs)


def test_logit_bias_matches_a_sequence_bias_of_single_tokens():
    logits, tokens, drafts = speculative_step(seeded(0))
    theirs = row_by_row(transformers.SequenceBiasLogitsProcessor({(3,): 1.7, (300,): -0.3}), logits, tokens, drafts)
    specops.apply_logit_bias_(logits, ALL_ROWS, torch.tensor([[3, 300]]), torch.tensor([[1.7, -0.3]]))
    assert torch.equal(logits, theirs)
