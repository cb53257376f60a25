"""`Grammars.fill_masks` for drafts with and without a distribution."""

import pytest
import torch
import xgrammar

import torch_specops as specops
from torch_specops.integrations.xgrammar import Grammars

A, B, C, STOP = range(4)


def grammars(rule, count):
    vocab = xgrammar.TokenizerInfo([b"a", b"b", b"c", b""], stop_token_ids=[STOP])
    return Grammars(xgrammar.GrammarCompiler(vocab, max_threads=1).compile_grammar(f"root ::= {rule}"), count)


def first_token_shares(rule, q, **options):
    """The model finds all tokens alike, and each request has one draft from q."""
    count = 4000
    q = torch.tensor(q).repeat(count, 1)
    kept, *masks = grammars(rule, count).fill_masks(torch.multinomial(q, 1).tolist(), **options)
    drafts, cu_rows = specops.pack_token_ids(kept), specops.cu_rows_from_counts([len(own) + 1 for own in kept])
    logits, ones = torch.zeros(int(cu_rows[-1]), 4), torch.ones(count)
    specops.apply_grammar_bitmask_(logits, cu_rows, *masks)
    limit = specops.grammar_reject_drafts(drafts, drafts, *masks)
    verified = specops.verify_drafts(
        logits, cu_rows, drafts, ones, torch.arange(count), ones.int(), num_acceptable=limit, draft_probs=q[:, None]
    )
    assert not verified.status.any()
    return (verified.new_tokens[:, 0].bincount(minlength=4) / count).tolist()


@pytest.mark.parametrize(
    ("rule", "q", "exact", "biased"),
    [
        ('"a" | "b"', [0.5, 0, 0.5, 0], [0.5, 0.5, 0, 0], [0.75, 0.25, 0, 0]),
        ('"a"?', [0.5, 0, 0, 0.5], [0.5, 0, 0, 0.5], [0.75, 0, 0, 0.25]),
    ],
    ids=["a banned draft", "a drafted stop id"],
)
def test_sampled_drafts_keep_the_models_distribution(rule, q, exact, biased):
    assert first_token_shares(rule, q, sampled=True) == pytest.approx(exact, abs=0.04)
    assert first_token_shares(rule, q) == pytest.approx(biased, abs=0.04)


@pytest.mark.parametrize(
    ("sampled", "kept"),
    [(False, [[A], [A, B], [], [A]]), (True, [[A, C], [A, B, STOP], [99], [A]])],
)
def test_where_drafts_are_cut(sampled, kept):
    masks = grammars('"ab"', 4).fill_masks([[A, C, B], [A, B, STOP, A], [99], [A]], sampled=sampled)
    assert masks.drafts == kept
    assert masks.mask_starts.tolist() == [0, 4, 9, 11]
    assert (masks.bitmask[masks.mask_starts] & 15).flatten().tolist() == [1 << A] * 4
