import itertools
import math

from torch import Tensor

from torch_specops.limits import GREEDY_BELOW
from torch_specops.reference.batch import ban, live_requests, parameter, row_status, sampling_rows


def apply_top_k_top_p_(
    logits: Tensor,
    cu_rows: Tensor,
    temperature: Tensor,
    *,
    top_k: Tensor | None = None,
    top_p: Tensor | None = None,
    min_p: Tensor | None = None,
    num_prompt_rows: Tensor | None = None,
    param_slots: Tensor | None = None,
) -> None:
    """Write -inf over the tokens that min-p, then top-k, then top-p filter out. The others stay unscaled.

    Equal logits stay or go together, and the largest always stays. Greedy requests are left alone, as are rows
    that hold NaN or +inf.

    Args:
        logits: [R, V], written in place.
        cu_rows: [B+1] each request's first row.
        temperature: [P]; probabilities are `softmax(logits / temperature)`. Below 1e-5 is greedy.
        top_k: [P] drop tokens below the k-th largest; 0 or less is off.
        top_p: [P] keep a token while the renormalised mass of the larger survivors is below this; 1 is off.
        min_p: [P] drop tokens below this fraction of the largest probability; 0 is off.
        num_prompt_rows: [B] leading rows to leave alone.
        param_slots: [B] each request's row in the [P] tensors; negative skips the request. Default: row b.

    Example:
        >>> logits = torch.tensor([[2.0, 0.0, 1.0]])
        >>> apply_top_k_top_p_(logits, torch.tensor([0, 1]), torch.tensor([1.0]), top_p=torch.tensor([0.8]))
        >>> logits.tolist()
        [[2.0, -inf, 1.0]]
    """
    for request, p in live_requests(len(cu_rows) - 1, param_slots):
        if parameter(temperature, p) < GREEDY_BELOW:
            continue
        for row in sampling_rows(cu_rows, num_prompt_rows, request):
            values = logits[row].tolist()
            if row_status(values) == 0:
                k = 0 if top_k is None else int(top_k[p])
                lowest = lowest_kept(
                    values, parameter(temperature, p), k, parameter(top_p, p, 1.0), parameter(min_p, p)
                )
                ban(logits, row, [token for token, value in enumerate(values) if value < lowest])


def lowest_kept(row: list[float], temperature: float, top_k: int, top_p: float, min_p: float) -> float:
    """The smallest logit that survives the three filters."""
    top = max(row)

    def weight(value: float) -> float:
        return math.exp((value - top) / temperature)

    survivors = sorted((value for value in row if weight(value) >= min_p), reverse=True)
    if 0 < top_k < len(survivors):
        survivors = [value for value in survivors if value >= survivors[top_k - 1]]
    if top_p == 1:
        return survivors[-1]
    total, larger, lowest = math.fsum(map(weight, survivors)), 0.0, top
    for value, equals in itertools.groupby(survivors):
        if larger / total < top_p:
            lowest = value
        larger += weight(value) * len(list(equals))
    return lowest
