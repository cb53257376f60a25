import itertools
import random

import pytest
import torch

import torch_specops as specops
from torch_specops import GrammarPool, PoolFullError

t = torch.tensor
PIECES, STOP, THOUGHT = [b"", b"a", b"b", b"c", b""], 0, 4


def spelling(tokens):
    """The automaton of just this text."""
    transitions = torch.full((len(tokens) + 1, 256), -1)
    for state, token in enumerate(tokens):
        transitions[state, PIECES[token][0]] = state + 1
    return transitions, torch.arange(len(tokens) + 1) == len(tokens)


def new_pool(**options):
    return GrammarPool(PIECES, len(PIECES), [STOP], **options)


def test_any_free_rows_do_and_no_tensor_moves():
    draw, pool, held = random.Random(0), new_pool(rows=24, marker=[THOUGHT]), {}
    addresses, refused = [each.data_ptr() for each in pool.buffers()], 0
    for _ in range(150):
        text = draw.choices((1, 2, 3), k=draw.randrange(9))
        if held and draw.random() < 0.4:
            pool.free(grammar := draw.choice(list(held)))
            del held[grammar]
        elif len(text) + 2 <= 24 - sum(len(own) + 2 for own in held.values()):
            held[pool.add(spelling(text))] = text
        else:
            with pytest.raises(
                PoolFullError, match=f"needs {len(text) + 2} rows, and {pool.free_rows} of the pool's 24"
            ):
                pool.add(spelling(text))
            refused += 1
        for grammar, own in held.items():
            rows = pool.mask_rows(t([grammar.after_thinking]), t([[THOUGHT, *own]]))
            assert pool.bitmask[rows].flatten().tolist() == [-1, *(1 << token for token in [*own, STOP])]
    assert refused and addresses == [each.data_ptr() for each in pool.buffers()]


@pytest.mark.parametrize("marker", [[4], [1, 4], [1, 1, 4], [1, 2, 1, 4], [1, 1], [1, 2, 1, 1]], ids=str)
def test_the_grammar_starts_after_the_first_marker(marker):
    pool = new_pool(rows=8, marker=marker)
    grammar, texts = pool.add(spelling([3])), list(itertools.product((1, 2, 4), repeat=6))
    rows = pool.mask_rows(torch.full((len(texts),), grammar.after_thinking), t(texts)).tolist()
    for text, own in zip(texts, rows, strict=True):
        ends = [end for end in range(7) if list(text[:end][-len(marker) :]) == marker]
        assert [row for row, state in enumerate(own) if state == grammar.start] == ends[:1]


@pytest.mark.parametrize("compiled", [False, pytest.param(True, marks=pytest.mark.long)])
def test_one_batch_has_automata_host_masks_thoughts_and_no_grammar(compiled):
    pool = new_pool(rows=8, host_rows=4, marker=[THOUGHT])
    grammar = pool.add(spelling([2, 1]))
    pool.host_masks[:] = t([[0b00010], [0], [0], [0b00100]])
    states, host_starts = t([grammar.start, -1, -1, grammar.after_thinking]), t([-1, 0, -1, -1])
    # The model wants the marker, and else "c". The marker is the second child of the root, and has a child.
    drafts, parents = t([[2, THOUGHT, 2], [2, THOUGHT, 1], *[[2, THOUGHT, 2]] * 2]), t([[-1, -1, 1], [-1, -1, -1]] * 2)
    parents[2:] = parents[0]
    logits, each = t([[0.0, 1, 2, 3, 4]]).repeat(16, 1), torch.ones(4, dtype=torch.int32)
    history = specops.History(torch.zeros(4, 9, dtype=torch.int32), each.clone(), each)

    def iterate():
        step = specops.decode_step_(
            *(logits, torch.arange(5) * 4, drafts, history, specops.Sampling(each * 0.0, each)),
            specops.Stops(each * 0, each * 8, each[:, None] * STOP),
            specops.Controls(bitmask=pool.bitmask),
            parents=parents,
            mask_rows=pool.mask_rows(states, drafts, parents=parents, host_starts=host_starts),
        )
        return step.new_tokens, pool.advance(states, step.new_tokens)

    new_tokens, after = (torch.compile(iterate, fullgraph=True) if compiled else iterate)()
    assert new_tokens.tolist() == [[2, 1, -1, -1], [1, 2, -1, -1], [THOUGHT, THOUGHT, -1, -1], [THOUGHT, 2, 1, -1]]
    assert after[1:3].tolist() == [-1, -1] and pool.bitmask[after[::3]].flatten().tolist() == [1 << STOP] * 2


def test_drafts_follow_the_grammar_except_in_a_thought():
    pool = new_pool(rows=16, marker=[THOUGHT])
    pool.add(spelling([3]))
    grammar = pool.add(spelling([2, 1, 2]))
    guide = pool.guide(t([grammar.start, grammar.after_thinking, -1, -2]))
    tree = specops.tree_propose(specops.new_draft_table(64), torch.full((4, 6), 3), torch.full((4,), 6), 3, **guide)
    assert tree.drafts.tolist() == [[2, 1, 2], [3, 3, 3], [3, 3, 3], [-1, -1, -1]]


def test_wrong_grammars_leave_the_pool_as_it_was():
    pool, (transitions, accepting) = new_pool(rows=8), spelling([1])
    for wrong, error in [
        (None, "masks from the host"),
        ((transitions * 2, accepting), "only to its own 2 states"),
        ((transitions[:0], accepting[:0]), "must have a state 0"),
        ((transitions[:, :128], accepting), "transitions must have shape"),
        ((transitions, accepting[:1]), "accepting must have shape"),
    ]:
        with pytest.raises((TypeError, ValueError), match=error):
            pool.add(wrong)
    pool.free(grammar := pool.add((transitions, accepting)))
    with pytest.raises(ValueError, match="freed already"):
        pool.free(grammar)
    with pytest.raises(ValueError, match="needs a stop id"):
        GrammarPool(PIECES, 5, []).add((transitions, accepting))
    with pytest.raises(ValueError, match="stop_ids or marker must be between 0 and 4, got 5"):
        new_pool(marker=[5])
    assert pool.free_rows == 8


@pytest.mark.parametrize(
    "wrong",
    [{"marker": "</think>"}, {"marker": 5}, {"stop_ids": 0}, {"token_bytes": ["a"]}, {"token_bytes": {0: b"a"}}],
    ids=str,
)
def test_an_argument_of_the_wrong_kind_is_named(wrong):
    with pytest.raises(TypeError, match=f"{next(iter(wrong))} must be a list of"):
        specops.GrammarPool(**{"token_bytes": [b"", b"a"], "vocab_size": 9, "stop_ids": [0]} | wrong)


def test_a_grammars_text_and_too_few_host_starts_are_refused():
    pool, states = specops.GrammarPool([b"", b"a"], 2, torch.tensor([0]), rows=2, host_rows=4), torch.tensor([-1, -1])
    with pytest.raises(TypeError, match="transitions, accepting"):
        pool.add("yes|no")
    with pytest.raises(ValueError, match="host_starts"):
        pool.mask_rows(states, states[:, None], host_starts=torch.tensor([0]))
