import itertools

from torch import Tensor

from torch_specops.limits import MAX_INT32
from torch_specops.reference.batch import filled


def prepare_inputs(
    tokens: Tensor,
    lengths: Tensor,
    computed: Tensor,
    drafts: Tensor,
    block_table: Tensor,
    block_size: int,
    num_inputs: int,
    *,
    parents: Tensor | None = None,
    slots: Tensor | None = None,
    max_inputs: Tensor | None = None,
    shift: int = 0,
    ended: Tensor | None = None,
    first_draft: int = 0,
) -> tuple[Tensor, ...]:
    """Lay out the next forward pass over a paged cache: prefills, chunks, chains and trees in one batch.

    A request wants its history from `computed` on, then its drafts up to the last that is not negative. In batch
    order, each gets as many of those as `max_inputs`, its blocks and what is left of `num_inputs` allow. Draft j has
    cache index `lengths + j`, and cache index i is cache slot `block_table[slot, i // block_size] * block_size +
    i % block_size`.

    Args:
        tokens: [S, L] histories, only read.
        lengths: [S].
        computed: [S] how many of each history's tokens are in the cache, at most `lengths`. At `lengths` the pass
            holds drafts alone, as for a level of a draft head's tree, and is not to be committed.
        drafts: [B, K], padded with negative ids. For a block drafter, its mask token.
        block_table: [S, M] each history's blocks. A negative one, and all after it, is not allocated.
        block_size: the tokens in a block.
        num_inputs: T, the size of the pass.
        parents: [B, K] if the drafts are a tree.
        slots: [B] each request's history slot; negative gets no inputs. Default: slot b.
        max_inputs: [B] the most inputs for each request, such as the size of a prefill chunk.
        shift: read the history's ids this many places further on. For an EAGLE or MTP head pass 1, the head's own
            `computed`, and the target's `computed` as `lengths`.
        ended: [S] from `decode_step_`. A request whose entry is not 0 gets no inputs.
        first_draft: a request whose history is all in the cache begins at this draft. The earlier ones are cached.

    Returns:
        input_ids, positions: [T] int32. A draft's position is `lengths - 1 + depth`. Both are 0 for a padding draft,
            and from `cu_inputs[B]` on.
        cache_slots: [T] int32, where each input's entry goes; -1 from `cu_inputs[B]` on.
        cu_inputs: [B+1] int32, each request's first input.
        logit_rows: [B*(K+1)] int32, the inputs that need logits, padded with 0: a request's last history token, if it
            got that, and then its drafts.
        cu_rows: [B+1] int32, for the step on `head(hidden[logit_rows])`.
        requests: [T] int32, each input's place in the batch; -1 from `cu_inputs[B]` on.
        nodes: [T] int32, each input's row in `tree_layout`: 0 for the history's last token, j+1 for draft j, else -1.
        previous: [T] int32, the input that each one follows, for a recurrent layer; -1 if that is not in this pass.

    Example:
        >>> t = torch.tensor  # A decode with two sibling drafts, and a prefill that has room for a chunk of two.
        >>> history = t([[5, 6, 7], [1, 2, 3]]), t([3, 3]), t([2, 0])
        >>> drafts, parents, blocks = t([[8, 9], [-1, -1]]), t([[-1, -1]] * 2), t([[4, 0, 2], [3, 1, -1]])
        >>> inputs = prepare_inputs(*history, drafts, blocks, 2, 5, parents=parents)
        >>> inputs.input_ids.tolist(), inputs.positions.tolist(), inputs.cache_slots.tolist()
        ([7, 8, 9, 1, 2], [2, 3, 3, 0, 1], [0, 1, 4, 6, 7])
        >>> inputs.cu_inputs.tolist(), inputs.cu_rows.tolist()
        ([0, 3, 5], [0, 3, 3])
    """
    batch, k = drafts.shape
    input_ids, positions = (filled(drafts, (num_inputs,), 0) for _ in range(2))
    cache_slots, requests, nodes, previous = (filled(drafts, (num_inputs,), -1) for _ in range(4))
    cu_inputs, cu_rows = (filled(drafts, (batch + 1,), 0) for _ in range(2))
    logit_rows = filled(drafts, (batch * (k + 1),), 0)
    used = rows = 0
    for request in range(batch):
        slot = request if slots is None else int(slots[request])
        if slot >= 0 and (ended is None or ended[slot] == 0):
            length, done = int(lengths[slot]), int(computed[slot])
            # What the request wants, by cache index: (id, position, the cache index that it follows).
            wanted = {i: (int(tokens[slot, i + shift]), i, i - 1) for i in range(done, length)}
            wanted |= _drafts(drafts[request].tolist(), None if parents is None else parents[request].tolist(), length)
            first = done if done < length else length + first_draft
            blocks = list(itertools.takewhile(lambda block: block >= 0, block_table[slot].tolist()))
            room = num_inputs - used if max_inputs is None else min(num_inputs - used, int(max_inputs[request]))
            start = used
            for index in [i for i in wanted if first <= i < len(blocks) * block_size][:room]:
                token, positions[used], follows = wanted[index]
                input_ids[used] = max(-MAX_INT32, min(token, MAX_INT32))
                cache_slots[used] = blocks[index // block_size] * block_size + index % block_size
                requests[used], nodes[used] = request, max(index - length + 1, -1)
                previous[used] = start + follows - first if follows >= first else -1
                if done < length <= index + 1:
                    logit_rows[rows] = used
                    rows += 1
                used += 1
        cu_inputs[request + 1], cu_rows[request + 1] = used, rows
    return input_ids, positions, cache_slots, cu_inputs, logit_rows, cu_rows, requests, nodes, previous


def _drafts(drafts: list[int], parents: list[int] | None, length: int) -> dict[int, tuple[int, int, int]]:
    depths, wanted = {-1: 0}, {}
    for j in range(max((j + 1 for j, draft in enumerate(drafts) if draft >= 0), default=0)):
        parent = j - 1 if parents is None else parents[j]
        if drafts[j] >= 0 and parent in depths:
            depths[j] = depths[parent] + 1
            wanted[length + j] = drafts[j], length - 1 + depths[j], length + parent
        else:
            wanted[length + j] = 0, 0, -1
    return wanted
