from torch_specops.testing.ops.apply_grammar_bitmask import Masks
from torch_specops.testing.strategies import Args, Batch, Padding, Request


def strategy(batch: Batch) -> Args:
    vocab, width = batch.size(), batch.width(130)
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


def mark_padding(args: Args, masks: Padding) -> None:
    masks["drafts"][args["mask_starts"] < 0] = masks["grammar_drafts"][args["mask_starts"] < 0] = True
