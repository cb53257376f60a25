import heapq
import math

from torch import Tensor

from torch_specops.limits import GREEDY_BELOW
from torch_specops.reference.batch import filled, live_requests, logsumexp, parameter, row_status, sampling_rows, store
from torch_specops.reference.noise import Noise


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
) -> tuple[Tensor, Tensor]:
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
    logits = spread(logits, vocab_ids, target_vocab)
    shape = len(logits), num_children
    children, logprobs = filled(logits, shape, -1), filled(logits, shape, -math.inf)
    for request, p in live_requests(len(seq_lens), param_slots):
        for row in sampling_rows(cu_rows, None, request):
            values, depth = logits[row].tolist(), int(depths[row])
            if depth < 0 or row_status(values) != 0:
                continue
            top, greedy = max(values), parameter(temperature, p) < GREEDY_BELOW
            divisor = 1.0 if greedy else parameter(temperature, p)
            x = [(value - top) / divisor for value in values]
            noise, stream = noise_of(int(seeds[p]), int(seq_lens[request]), depth, with_distribution)
            scores = values if greedy else noise.scores(x, stream)
            allowed = [token for token, score in enumerate(scores) if score > -math.inf]
            best = heapq.nlargest(num_children + 1, allowed, key=scores.__getitem__)
            if logit_error is not None:
                x = [(score - scores[best[0]]) * divisor / logit_error for score in scores]
            rivals = x if logit_error is None else [x[token] for token in best + best[num_children:] * num_children]
            log_total = logsumexp(rivals)
            for place, token in enumerate(best[:num_children]):
                children[row, place] = token
                store(logprobs, row, place, x[token] - log_total)
    return children, logprobs


def spread(logits: Tensor, vocab_ids: Tensor | None, target_vocab: int | None) -> Tensor:
    """A compact vocabulary's logits at the target's ids."""
    if vocab_ids is None or target_vocab is None:
        return logits
    return logits.new_full((len(logits), target_vocab), -math.inf).index_copy(1, vocab_ids.long(), logits)


def noise_of(seed: int, length: int, depth: int, with_distribution: bool) -> tuple[Noise, int]:
    """The noise and the stream of a node's children.

    The next step may draft the same position again, at a smaller depth. A draft that is tested against its
    distribution must not repeat the noise of one that was discarded, so there the depth is part of the key.
    """
    return (Noise(seed ^ depth << 32, length + depth), 5) if with_distribution else (Noise(seed, length + depth), 0)
