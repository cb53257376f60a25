"""What the properties must know of each op, in a module named as the op. It defines:

- `strategy(batch)`, which draws a valid call;
- `mark_padding(args, masks)`, if the op leaves more unread than `padding.py` can tell from its arguments' names;
- `by_request(args, results)`, if its results do not have a row for each request;
- `EXEMPT`, the names of any properties that cannot hold for it;
- `require_within_rounding(args, got, expected)`, if fp32 allows more than one result;
- `in_step(request, rivals, vocab, width, severity)`, for a logits processor: one request's values in a call of the
  step. `rivals` are the tokens that may win, and `severity` is how likely the values should be to harm them.
"""

import importlib
from types import ModuleType


def rules_of(op: str) -> ModuleType:
    return importlib.import_module(f"{__name__}.{op.rstrip('_')}")
