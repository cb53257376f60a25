import torch

import torch_specops.reference as reference
from torch_specops.limits import TABLE_WORDS
from torch_specops.ops._call import Output
from torch_specops.ops._checks import Args, Sizes, require_beside, require_range
from torch_specops.ops._declare import op
from torch_specops.ops._specs import ints
from torch_specops.ops.draft_table import SALTS, TABLE, check_table

_TOP_IDS = ints("B K+1 n")
_TOP_LOGPROBS = _TOP_IDS._replace(dtypes=(torch.float32,))


def _outputs(args: Args, size: Sizes) -> dict[str, Output]:
    check_table(args, size)
    require_range("the width of top_ids", size["n"], 0, TABLE_WORDS)
    require_beside(args, "salts", "param_slots")
    return {}


update_draft_table_ = op(
    reference.update_draft_table_,
    _outputs,
    writes=["table"],
    table=TABLE,
    top_ids=_TOP_IDS,
    top_logprobs=_TOP_LOGPROBS,
    salts=SALTS,
)
