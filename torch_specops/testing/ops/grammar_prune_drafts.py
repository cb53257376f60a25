from torch_specops.testing.ops.apply_grammar_bitmask import Masks
from torch_specops.testing.strategies import Args, Batch, Padding, Request


def strategy(batch: Batch) -> Args:
    vocab, width = batch.size(), batch.width(130)
    batch.add_requests(most_rows=width + 1, crowd=130 if vocab * width < 2000 else 0)
    masks, trees = Masks(batch, vocab), batch.trees(width, probability=0.8)

    def values(request: Request) -> Args:
        drafts = [request.position(vocab) for _ in request.parents]
        rows = [masks.row(request) for _ in range(width + 1)]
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


def mark_padding(args: Args, masks: Padding) -> None:
    masks["grammar_drafts"][args["mask_starts"] < 0] = True
