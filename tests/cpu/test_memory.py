"""Which memory the host kernels touch."""

import ctypes
import math
import mmap
import sys

import pytest
import torch

import torch_specops as specops
from tests.ops.calls import as_tensors, call
from tests.ops.catalogue import VALID

LOGITS_OPS = [op for op, args in VALID.items() if "logits" in args]


@pytest.mark.parametrize("op", LOGITS_OPS)
def test_rows_past_two_to_the_31_elements(op):
    """The rows before are prompt rows or padding that nothing touches, so they take no memory."""
    vocab, skipped = 151_936, 14_135
    assert skipped * vocab > 2**31
    small = torch.full((5, vocab), -math.inf, dtype=torch.float16)
    small[:, :4] = torch.tensor(VALID[op]["logits"])
    large = torch.empty(skipped + 5, vocab, dtype=torch.float16)
    large[skipped:] = small
    args = {name: value for name, value in VALID[op].items() if name != "draft_probs"}
    args |= {"vocab_ids": 2 * torch.arange(vocab), "target_vocab": 2 * vocab} if "vocab_ids" in args else {}
    unread = {"depths": [-1] * skipped + args["depths"]} if "depths" in args else {"num_prompt_rows": [skipped, 1]}
    shifted = {"logits": large, "cu_rows": [0, skipped + 2, skipped + 5], **unread}
    overload = getattr(torch.ops.specops, op)
    expected = overload(**as_tensors({**args, "logits": small}, "cpu"))
    actual = overload(**as_tensors({**args, **shifted}, "cpu"))
    if "depths" in args:
        actual = tuple(by_row[skipped:] for by_row in actual)
    torch.testing.assert_close((actual, large[skipped:]), (expected, small), rtol=0, atol=0)


@pytest.mark.skipif(sys.platform == "win32", reason="needs mprotect")
@pytest.mark.parametrize("temperature", [0.0, 1.0])
def test_verify_reads_no_row_that_its_walk_does_not_reach(temperature):
    vocab = mmap.PAGESIZE
    logits = torch.frombuffer(mmap.mmap(-1, 4 * vocab * 4), dtype=torch.float32).view(4, vocab)
    logits[:, 7] = 99.0
    mprotect = ctypes.CDLL(None).mprotect
    for row in (0, 3):
        assert mprotect(ctypes.c_void_p(logits[row].data_ptr()), ctypes.c_size_t(vocab * 4), 0) == 0
    args = {"cu_rows": [0, 4], "num_prompt_rows": [1], "drafts": [[7, 8]], "seeds": [0], "seq_lens": [1]}
    assert call("verify_drafts", "cpu", logits=logits, temperature=[temperature], **args)[0] == [[7, 7, -1]]


def test_the_largest_vocabulary():
    logits = torch.full((1, 2**24), -math.inf, dtype=torch.bfloat16)
    logits[0, -1] = 0
    one = torch.ones(1, dtype=torch.int32)
    verified = specops.verify_drafts(logits, torch.tensor([0, 1]), -one[None], one.float(), one, one)
    assert verified.new_tokens.tolist() == [[2**24 - 1, -1]]
