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
