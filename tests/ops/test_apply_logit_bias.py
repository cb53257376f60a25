import torch

from tests.mutants.declare import mutant
from tests.ops.calls import IDS

VALID = {**IDS, "bias": [[1.0, 2.0], [3.0, 4.0]]}
LAUNCHES = {"gpu": 2, "npu": 2}
WRONG = [("token_ids", [[1, 1], [3, 0]])]


@mutant("apply_logit_bias_")
def bias_skips_draft_rows(call):
    """Only a request's last row gets its bias."""
    rows = call.cu_rows.diff()
    call.run(num_prompt_rows=torch.maximum(rows - 1, call.first_sampling_rows - call.cu_rows[:-1]))
