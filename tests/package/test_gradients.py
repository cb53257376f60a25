"""A float result of an input that needs a gradient raises in the backward pass, and only there."""

import pytest
import torch
from torch.utils._pytree import tree_leaves

from tests.ops.calls import as_tensors
from tests.ops.catalogue import VALID


def floats_in(value):
    return [leaf for leaf in tree_leaves(value) if torch.is_tensor(leaf) and leaf.is_floating_point()]


SOURCES = [
    (op, name)
    for op, args in VALID.items()
    for name in ("logits", "logprobs", "beam_scores", "fields")
    if name in args and floats_in(getattr(torch.ops.specops, op)(**as_tensors(args, "cpu")))
]


@pytest.mark.parametrize("backend", [None, "aot_eager"])
@pytest.mark.parametrize(("op", "name"), SOURCES)
def test_the_backward_pass_raises(op, name, backend):
    def run(args):
        return getattr(torch.ops.specops, op)(**args)

    torch.compiler.reset()
    expected, args = run(as_tensors(VALID[op], "cpu")), as_tensors(VALID[op], "cpu")
    (source,) = floats_in(args[name])
    source.requires_grad_()
    results = (torch.compile(run, backend=backend, fullgraph=True) if backend else run)(args)
    torch.testing.assert_close(results, expected)
    assert floats_in(results) and all(result.requires_grad for result in floats_in(results))
    with pytest.raises(RuntimeError, match=rf"specops\.{op} has no gradient; detach .*{name}"):
        (source.sum() + floats_in(results)[0].sum()).backward()
    with torch.no_grad():
        results = run(as_tensors(VALID[op], "cpu") | {name: args[name]})
    assert not any(result.requires_grad for result in floats_in(results))
