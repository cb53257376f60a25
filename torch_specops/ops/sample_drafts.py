from typing import NamedTuple

import torch
from torch import Tensor

from torch_specops.limits import MAX_DRAFTS, MAX_VOCAB
from torch_specops.ops._call import Output
from torch_specops.ops._checks import Args, Sizes, example, require_range, require_together
from torch_specops.ops._declare import op
from torch_specops.ops._specs import ints


class Children(NamedTuple):
    children: Tensor
    child_logprobs: Tensor


def _outputs(args: Args, size: Sizes) -> dict[str, Output]:
    require_range("num_children", args["num_children"], 1, MAX_DRAFTS)
    if args["with_distribution"] and (example(args["num_children"]) or 1) > 1:
        raise ValueError("with_distribution is for chains, so num_children must be 1; a tree needs no distribution")
    require_together(args, "vocab_ids", "target_vocab")
    if args["target_vocab"] is not None:
        require_range("target_vocab", args["target_vocab"], 1, MAX_VOCAB)
    if args["logit_error"] is not None:
        require_range("logit_error", args["logit_error"], 0.01, 100)
        if args["with_distribution"]:
            raise ValueError("logit_error is for the target's noise, which with_distribution does not use")
    shape = size["R"], args["num_children"]
    return {"children": Output(shape), "child_logprobs": Output(shape, torch.float32)}


@op(_outputs, differentiates=["logits"], depths=ints("R"), vocab_ids=ints("V"))
def sample_drafts(
    logits: Tensor,
    cu_rows: Tensor,
    depths: Tensor,
    temperature: Tensor,
    seeds: Tensor,
    seq_lens: Tensor,
    *,
    num_children: int = 1,
    with_distribution: bool = False,
    param_slots: Tensor | None = None,
    vocab_ids: Tensor | None = None,
    target_vocab: int | None = None,
    logit_error: float | None = None,
) -> Children:
    """From a draft model's logits at each node, the children that the target is likeliest to draw, best first.

    They are ranked under the Gumbel noise that the target will use at that node. Verify them without a distribution:
    the text is then plain decoding's, whichever of them are kept. A greedy request gets its largest logits.

    Args:
        logits: [R, V] the drafter's, one row for each node. Columns are the target's ids, but V may differ from its.
        cu_rows: [B+1] each request's first row.
        depths: [R] how many drafts lead to the node, as from `tree_layout`: 0 for the history itself. At most 1,024.
            A row with a negative depth is padding.
        temperature: [P], as for the target; below 1e-5 is greedy, with the lowest id on ties.
        seeds: [P], the very ones that the target gets.
        seq_lens: [B] lengths before this step, as for the target.
        num_children: c, at most 1,024.
        with_distribution: these logits will be passed as `draft_logits`, for rejection sampling or `block=True`.
            The one child is then drawn with noise of its own, which no other depth, step or op repeats. Pass it on
            whatever its logprob: a chain may end after an unlikely draft, but dropping that draft biases the text.
        param_slots: [B] each request's row in the [P] tensors; negative is padding. Default: row b.
        vocab_ids: [V] for a compact vocabulary, each column's id in the target's, strictly increasing. The results are
            those of logits spread to these ids. EAGLE-3's `d2t` holds offsets: pass `d2t + arange(V)`.
        target_vocab: with `vocab_ids`, the size of the target's vocabulary, which every id must lie below.
        logit_error: how far the drafter's logits lie from the target's, 0.01 to 100; 0.7 suits usual pairs. With it,
            `child_logprobs` estimate that the target draws each child *under its known noise*, which ranks the nodes
            of a tree better. They are `log_softmax(scores * temperature / logit_error)` over the noisy scores of the c
            children and of the next best token, which counts c + 1 times to stand for the rest. If greedy, the scores
            are the logits and the temperature is 1.

    Returns:
        children: [R, c] int32, padded with -1. A banned token is no child, and a row with NaN or +inf has none.
        child_logprobs: [R, c] fp32 under `softmax(logits / temperature)`, or `softmax(logits)` if greedy, but see
            `logit_error`; padded with -inf.

    Example:
        >>> logits, root = torch.tensor([[0.0, 2.0, 1.0, -torch.inf]]), torch.tensor([0])
        >>> request = torch.tensor([0.0]), torch.tensor([7]), torch.tensor([5])
        >>> sample_drafts(logits, torch.tensor([0, 1]), root, *request, num_children=4).children.tolist()
        [[1, 2, 0, -1]]
    """
