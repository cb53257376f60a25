import numpy as np
import numpy.typing as npt
import torch

from torch_specops.testing.strategies import Args, Batch, Request

Bits = npt.NDArray[np.bool_]


class Masks:
    """Mask rows laid out in an order of their own, with unused rows between requests."""

    def __init__(self, batch: Batch, vocab: int) -> None:
        needed = (vocab + 31) // 32
        self.words = max(needed + batch.pick((0, 0, 0, 0, 1, -1, -needed // 2)), int("empty" in batch.lacks))
        self.batch = batch
        self.rows: dict[Request, list[Bits]] = {}

    def row(self, request: Request) -> Bits:
        density = request.choice((0.0, 0.02, 0.5, 0.5, 0.98, 1.0))
        bits = request.bulk.random(32 * self.words) < density
        if self.words:
            # Runs of whole words that allow all or nothing are where kernels take short cuts.
            if request.chance(0.3):
                bits[request.position(len(bits)) : request.position(len(bits))] = request.chance(0.5)
            bits[request.position(len(bits))] ^= request.chance(0.5)
        return bits

    def pack(self, width: int = 0) -> Args:
        """`width` is K, for an op that takes `mask_rows`."""
        shared, starts = self.batch.shared, {}
        rows: list[Bits] = []
        for request in shared.sample(list(self.rows), len(self.rows)):
            rows += [self.row(shared) for _ in range(shared.choice((0, 0, 1, 2)))]
            starts[request] = len(rows)
            rows += self.rows[request]
        if not rows and "empty" in shared.lacks:
            rows.append(self.row(shared))
        packed = np.packbits(np.array(rows, dtype=np.bool_), bitorder="little").view(np.int32)
        bitmask = torch.tensor(packed.reshape(len(rows), self.words))
        mask_starts = [starts.get(each, each.negative()) for each in self.batch.requests]
        if not self.batch.uses("mask_rows"):
            return {"bitmask": bitmask, "mask_starts": torch.tensor(mask_starts)}
        places = shared.sample(range(len(rows)), len(rows))

        def values(request: Request) -> Args:
            own = places[starts[request] :][: request.rows] if request in starts else [-1] * request.rows
            others = (-2, -1, *places[:1])
            return {"mask_rows": [request.choice(others) if request.chance(0.15) else row for row in own]}

        shuffled = bitmask[torch.tensor(places, dtype=torch.int64).argsort()]
        return {"bitmask": shuffled} | self.batch.pack(values, mask_rows=width + 1)


def strategy(batch: Batch) -> Args:
    vocab, width = batch.vocab_and_rows()
    masks = Masks(batch, vocab)

    def values(request: Request) -> Args:
        if request.chance(0.8):
            masks.rows[request] = [masks.row(request) for _ in range(request.rows)]
        return {"logits": request.logits_rows(vocab)}

    return batch.pack(values, logits=vocab) | batch.rows() | masks.pack(width)
