import torch

from torch_specops.testing.calls import Args, offsets, slots_of
from torch_specops.testing.ops.spec_info_filter import any_tensor
from torch_specops.testing.strategies import Batch, Padding, Results

# A slot is also a row of the states, which no other form can say.
EXEMPT = ("slots_equal_plain", "alone_or_in_any_order")


def strategy(batch: Batch) -> Args:
    shared = batch.shared
    longest, columns, interval = min(batch.size(), 300), batch.width(5), batch.pick((2, 1, 3, 4, 256))
    batch.add_requests(crowd=33)
    counts = [request.choice((0, 1, 1, 2, 3, 5, request.count(longest))) for request in batch.requests]
    num_slots = len(counts) + (batch.pick((0, 1, 3)) if (has_slots := batch.uses("slots")) else 0)
    slots = shared.sample(range(num_slots), len(counts)) if has_slots else list(range(num_slots))
    num_rows, num_values = num_slots * (1 + columns), min(sum(counts), 40) + 1
    kept = [-1 if shared.chance(0.05) else shared.randrange(num_values) for _ in range(sum(counts) + 2)]
    args: Args = {"state_caches": [], "values": [], "kept": torch.tensor(kept), "cu_kept": offsets(counts)}
    for _ in range(batch.pick((1, 2, 3))):
        window = batch.pick((1, 3, 2, 4))
        both = any_tensor(batch, (num_rows * window + num_values,))
        for _ in range(batch.pick((1, 1, 1, 2, 9))):
            both = both.roll(1, 0)
            args["state_caches"].append(both[num_values:].unflatten(0, (num_rows, window)).clone())
            args["values"].append(both[:num_values].clone())
    if batch.uses("checkpoints", 0.7):
        computed = [0] * num_slots
        for slot, count in zip(slots, counts, strict=True):
            computed[slot] = count + max(shared.randint(0, columns + 1) * interval - shared.randint(0, count + 1), 0)
        rows = shared.sample(range(num_slots, num_rows), num_slots * columns)
        saved = torch.tensor([-1 if shared.chance(0.2) else row for row in rows]).long().view(num_slots, columns)
        args |= {"computed": torch.tensor(computed), "checkpoints": saved, "interval": interval}
    if has_slots and batch.chance(0.3, "negative_slots"):
        slots[shared.randrange(len(slots))] = shared.negative()
    return args | ({"slots": torch.tensor(slots)} if has_slots else {})


def mark_padding(args: Args, masks: Padding) -> None:
    masks["kept"] = torch.arange(len(args["kept"])) >= args["cu_kept"][-1]


def by_request(args: Args, results: Results) -> list[Results]:
    return [results for _ in slots_of(args, "slot")]
