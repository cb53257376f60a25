"""The table that `update_draft_table_` writes and `tree_propose` reads. `reference/draft_table.py` has its layout."""

import torch
from torch import Tensor

from torch_specops.limits import MAX_TABLE_ENTRIES, TABLE_CONTEXTS, TABLE_WORDS
from torch_specops.ops._checks import Args, Sizes, require_range, require_size
from torch_specops.ops._specs import Spec, ints

TABLE = Spec((torch.int32,), (("contexts", 0), ("entries", 0), ("entry", 0)))
SALTS = ints("P")


def new_draft_table(entries: int = 2**17, *, device: torch.device | str | None = None) -> Tensor:
    """An empty table of a model's past predictions, for `update_draft_table_` and `tree_propose`.

    It never grows or fails: a new context replaces the one in its place. It serves one vocabulary, and `zero_()`
    empties it. Requests that share a table can learn from their speed what the others wrote, so give each tenant
    its own `salts` in both ops.

    Args:
        entries: how many contexts of each of the four kinds it has room for, at most 2**24. Each costs 256 bytes, and
            the default 32 MiB.
        device: where the ops will run.

    Example:
        >>> new_draft_table(1024).nbytes
        262144
    """
    if isinstance(entries, float):
        raise TypeError(f"entries must be an integer, got {entries}")
    require_range("entries", entries, 1, MAX_TABLE_ENTRIES)
    return torch.zeros(TABLE_CONTEXTS, entries, TABLE_WORDS, dtype=torch.int32, device=device)


def check_table(args: Args, size: Sizes) -> None:
    require_size("table", args["table"], TABLE_CONTEXTS, "as from new_draft_table")
    require_size("table", args["table"], TABLE_WORDS, "as from new_draft_table", dim=2)
    require_range("the table's number of entries", size["entries"], 1, MAX_TABLE_ENTRIES)
