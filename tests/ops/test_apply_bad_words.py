import torch

from tests.mutants.declare import mutant
from tests.ops.calls import CONTEXT, WORDS, banned, call, zeros

VALID = {**CONTEXT, **WORDS}
LAUNCHES = {"gpu": 2, "npu": 2}
WRONG = [("cu_rows", [0, 1, 5])]


def bad_words(device, cu_rows, drafts, word_tokens, word_offsets):
    history = {"tokens": [[0, 1]] * len(drafts), "lengths": [2] * len(drafts), "prompt_lengths": [1] * len(drafts)}
    args = {"cu_rows": cu_rows, "drafts": drafts, "word_tokens": word_tokens, "word_offsets": word_offsets}
    return banned(call("apply_bad_words_", device, logits=zeros(cu_rows[-1], 8), **history, **args))


def test_bad_words_of_a_later_request_hit_its_own_rows(device):
    assert bad_words(device, [0, 3, 5], [[5, 6], [5, -1]], [[0], [3]], [[0, 0], [0, 1]]) == [[], [], [], [3], [3]]


def test_bad_word_is_banned_right_after_the_draft_that_begins_it(device):
    assert bad_words(device, [0, 3], [[5, 6]], [[5, 7]], [[0, 2]]) == [[], [7], []]


def test_bad_word_does_not_begin_in_the_prompt(device):
    assert bad_words(device, [0, 1], [[5]], [[0, 1, 7, 1, 6]], [[0, 3, 5]]) == [[6]]


@mutant("apply_bad_words_", "row_equals_plain_step")
def bad_words_one_draft_late(call):
    """Each row sees the drafts of the row before."""
    call.run(drafts=torch.nn.functional.pad(call.drafts, (1, 0), value=-1)[..., :-1])


@mutant("apply_bad_words_")
def bad_word_begins_in_prompt(call):
    """A bad word may begin in the prompt."""
    call.run(prompt_lengths=torch.zeros_like(call.prompt_lengths))


@mutant("apply_bad_words_", "chain_as_tree")
def parents_taken_for_rows(call):
    """A parent is taken for a sampling row, which is one more than its draft."""
    call.run(parents=None if call.parents is None else call.parents.clamp(min=0) - 1)
