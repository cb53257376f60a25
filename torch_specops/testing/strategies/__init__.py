"""What the strategies in `testing/ops/` are built from.

Hypothesis draws an example's structure, so that is what shrinks. Bulk values are expanded from drawn seeds, which
keeps a row of 8192 logits as cheap to draw as a row of 2.
"""

from collections.abc import Iterable, Sequence

from hypothesis import strategies as st

from torch_specops.testing.calls import Args, parameters_of
from torch_specops.testing.features import lacking
from torch_specops.testing.ops import rules_of
from torch_specops.testing.padding import Padding
from torch_specops.testing.strategies.batch import Batch
from torch_specops.testing.strategies.choices import NUM_SIGNATURES, Scale
from torch_specops.testing.strategies.layout import lay_out
from torch_specops.testing.strategies.request import Request, Row
from torch_specops.testing.subject import Results

__all__ = ["NUM_SIGNATURES", "Args", "Batch", "Padding", "Request", "Results", "Row", "Scale", "arguments"]


def arguments(
    op: str,
    *,
    without: Iterable[str] = (),
    scale: Scale | None = None,
    signature: int | None = None,
    always: Sequence[str] = (),
) -> st.SearchStrategy[Args]:
    """Valid calls of `op`, each a dict of arguments by name with its tensors on the CPU.

    Args:
        op: the op's name.
        without: the features and optional keywords to leave out.
        scale: the range of sizes. Default: a mix.
        signature: 0, 1 or 2 fixes the dtypes and which optional tensors are passed. Default: any combination.
        always: optional tensors to pass in every call.
    """
    lacks = lacking(op, without)

    @st.composite
    def calls(draw: st.DrawFn) -> Args:
        batch = Batch(draw, op, lacks, scale, signature, always)
        args = lay_out(batch, rules_of(op).strategy(batch))
        return {name: args[name] for name in parameters_of(op) if name in args}

    return calls()
