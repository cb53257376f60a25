import math

from torch_specops.testing.ops.verify_drafts import logit_unit, require_within_rounding  # noqa: F401 (a chain's rule serves)
from torch_specops.testing.strategies import Args, Batch, Request, Row


def drafted(request: Request, vocab: int, alphabet: list[int], unit: float) -> tuple[list[Row], list[int], list[int]]:
    """(logits, drafts, the tokens that the rows lean towards, from the root on).

    Drafts come from few tokens, so that siblings repeat. Most rows favour a child, often the one that leads deepest.
    """
    agreement, parents = request.choice((1.0, 1.0, 0.9, 0.6, 0.0)), request.parents
    lead = request.choice((2, 6, 6) if request.rows > 4 else (-1, 0, 2, 6))
    rows = [request.logits(vocab) for _ in range(request.rows)]
    drafts = request.sequence([*alphabet, request.position(vocab)], len(parents))
    deepest = max(map(request.ancestors, range(request.rows)), key=len, default=[])
    favourites = {}
    for j, row in enumerate(rows):
        children = [draft for draft, parent in enumerate(parents) if parent == j - 1]
        if children and request.chance(agreement):
            child = favourites[j] = request.choice(
                [children[-1], *children, *[each for each in children if each in deepest] * 4]
            )
            if request.chance(0.7):
                # An elder sibling with the same token would take the walk.
                for elder in children[: children.index(child)]:
                    drafts[elder] = (drafts[elder] + (drafts[elder] == drafts[child])) % vocab
            row[drafts[child]] = row.max() + unit * max(math.log(vocab) + lead, 0.5) + 1e-3 * abs(row.max())
        elif request.chance(0.6, "ties"):
            # A tie, so that the noise shows at any depth.
            row[[*alphabet, request.position(vocab), request.position(vocab)]] = row.max()
    likely: list[int] = []
    j = 0
    while j in favourites:
        likely, j = [*likely, drafts[favourites[j]]], favourites[j] + 1
    return rows, drafts, likely + [int(row.argmax()) for row in rows[j : j + 1]]


def strategy(batch: Batch) -> Args:
    vocab, width = batch.vocab_and_nodes(most_drafts=70)
    scaled, optional = batch.chance(0.25, "scaled_logits"), batch.optional("num_acceptable", probability=0.3)
    trees = batch.trees(width)

    def values(request: Request) -> Args:
        temperature, (seed, length) = request.temperature(), request.noise_key()
        rows, drafts, _ = drafted(request, vocab, request.alphabet(vocab), 1 if scaled else logit_unit(temperature))
        return {
            "logits": [request.maybe_flagged(row, 0.4 / max(request.rows, 2)) for row in rows],
            "drafts": request.spoiled(drafts, vocab, "negative_drafts") if request.chance(0.5) else drafts,
            "temperature": temperature,
            "seeds": seed,
            "seq_lens": length,
            **optional(num_acceptable=request.count(width)),
        }

    args = batch.pack(values, logits=vocab, drafts=width) | batch.rows() | trees
    return args | ({"scaled_logits": True} if scaled else {})
