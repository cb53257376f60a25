"""A misspelt name in an op's declaration fails where it is declared, and registers nothing."""

import pytest
import torch
from torch import Tensor

from torch_specops.ops import OPS
from torch_specops.ops._declare import op
from torch_specops.ops._specs import ints


@pytest.mark.parametrize(
    ("declaration", "message"),
    [
        ({"writes": ["logit"], "counts": ints("B")}, "no tensor argument named logit"),
        ({"differentiates": ["logit"], "counts": ints("B")}, "no tensor argument named logit"),
        ({"count": ints("B")}, "no tensor argument named count"),
        ({}, "no spec for counts"),
    ],
)
def test_a_name_that_matches_nothing_is_refused(declaration, message):
    def misspelt(logits: Tensor, counts: Tensor) -> None: ...

    with pytest.raises(TypeError, match=f"^misspelt has {message}$"):
        op(misspelt, **declaration)
    assert "misspelt" not in OPS and not hasattr(torch.ops.specops, "misspelt")
