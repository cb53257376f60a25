"""Calls of the ops that read grammar masks."""

import numpy as np
import numpy.typing as npt
import torch

from torch_specops.testing.calls import Args
from torch_specops.testing.strategies.batch import Batch
from torch_specops.testing.strategies.request import Request

Bits = npt.NDArray[np.bool_]


class Masks:
    """Mask rows laid out in an order of their own, with unused rows between requests."""

    def __init__(self, batch: Batch, vocab: int) -> None:
        needed = (vocab + 31) // 32
        self.words = max(
            needed + batch.choices.pick((0, 0, 0, 0, 1, -1, -needed // 2)), int("empty" in batch.choices.lacks)
        )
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

    def pack(self) -> Args:
        shared, starts = self.batch.shared, {}
        rows: list[Bits] = []
        for request in shared.sample(list(self.rows), len(self.rows)):
            rows += [self.row(shared) for _ in range(shared.choice((0, 0, 1, 2)))]
            starts[request] = len(rows)
            rows += self.rows[request]
        if not rows and "empty" in shared.lacks:
            rows.append(self.row(shared))
        packed = np.packbits(np.array(rows, dtype=np.bool_), bitorder="little").view(np.int32)
        return {
            "bitmask": torch.tensor(packed.reshape(len(rows), self.words)),
            "mask_starts": torch.tensor([starts.get(each, each.negative()) for each in self.batch.requests]),
        }


def apply_grammar_bitmask_(batch: Batch) -> Args:
    vocab, _ = batch.vocab_and_rows()
    masks = Masks(batch, vocab)

    def values(request: Request) -> Args:
        if request.chance(0.8):
            masks.rows[request] = [masks.row(request) for _ in range(request.rows)]
        return {"logits": request.logits_rows(vocab)}

    return batch.pack(values, logits=vocab) | batch.rows() | masks.pack()


def grammar_reject_drafts(batch: Batch) -> Args:
    vocab, width = batch.choices.size(), batch.choices.width(130)
    batch.add_requests(crowd=130 if vocab * width < 2000 else 0)
    masks = Masks(batch, vocab)

    def values(request: Request) -> Args:
        drafts, rows = [request.position(vocab) for _ in range(width)], [masks.row(request) for _ in range(width)]
        for draft, row in zip(drafts, rows, strict=True):
            row[draft : draft + 1] = True
        fed, good = list(drafts), request.count(width)
        if good < width:
            fault = request.choice(("banned", "banned", "unseen", "other", "spoiled"))
            if fault == "banned":
                rows[good][drafts[good] : drafts[good] + 1] = False
            elif fault == "spoiled":
                drafts[good] = fed[good] = request.spoiled([drafts[good]], max(vocab, 32 * masks.words))[0]
            else:
                fed[good] = -1 if fault == "unseen" else request.limit(1) + drafts[good]
            # No row past the first draft that fails may be read, so none need exist.
            if fault != "spoiled" and request.chance(0.5, "garbage"):
                del rows[good + 1 :]
        if request.chance(0.8):
            masks.rows[request] = rows
        return {"drafts": drafts, "grammar_drafts": fed}

    return batch.pack(values, drafts=width, grammar_drafts=width) | masks.pack()


def grammar_prune_drafts(batch: Batch) -> Args:
    vocab, width = batch.choices.size(), batch.choices.width(130)
    batch.add_requests(most_rows=width + 1, crowd=130 if vocab * width < 2000 else 0)
    masks, trees = Masks(batch, vocab), batch.trees(width, probability=0.8)

    def values(request: Request) -> Args:
        drafts, rows = (
            [request.position(vocab) for _ in request.parents],
            [masks.row(request) for _ in range(width + 1)],
        )
        harm = request.choice((0.0, 0.05, 0.3))
        for draft, parent in zip(drafts, request.parents, strict=True):
            rows[parent + 1][draft : draft + 1] = not request.chance(harm)
        if request.chance(0.3):
            drafts = request.spoiled(drafts, max(vocab, 32 * masks.words), "negative_drafts")
        if request.chance(0.8):
            masks.rows[request] = rows
        fed = [request.choice((-1, draft // 2 + 1)) if request.chance(harm) else draft for draft in drafts]
        padding = [-1] * (width - len(drafts))
        return {"drafts": drafts + padding, "grammar_drafts": fed + padding}

    return batch.pack(values, drafts=width, grammar_drafts=width) | masks.pack() | trees


def grammar_invalid_drafts(batch: Batch) -> Args:
    width = batch.choices.width(1024)
    batch.add_requests(most_rows=width + 1, crowd=1025)
    args = batch.pack(lambda request: {"num_acceptable": request.randint(0, request.choice((request.rows, 1)))})
    return args | batch.rows() | {"num_rows": int(batch.rows()["cu_rows"][-1])}
