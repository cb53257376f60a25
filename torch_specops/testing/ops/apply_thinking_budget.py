from torch_specops.testing.ops.apply_penalties import history_width
from torch_specops.testing.strategies import Args, Batch, Request


def marker_widths(batch: Batch) -> dict[str, int]:
    width = max(batch.width(130), 1)
    ending = {"forced_ending": width + 3} if batch.uses("forced_ending", 0.7) else {}
    return {"start_marker": batch.width(3), "end_marker": width, **ending}


def thinking(request: Request, history: list[int], drafts: list[int], vocab: int, widths: dict[str, int]) -> Args:
    """Also rewrites the history, and the drafts on one path, as a turn that holds these markers."""
    letters = [*request.alphabet(vocab), request.position(vocab), request.randrange(vocab)]
    start = request.sequence(letters, request.count(widths["start_marker"]))
    end = request.sequence(letters, max(request.choice((1, request.count(widths["end_marker"]))), 1))
    before = request.sequence(letters, request.randint(0, 2))
    ending = before + end + request.sequence(letters, request.randint(0, 3 - len(before)))
    ending = ending if "forced_ending" in widths and request.chance(0.8) else []
    forced = ending or end

    path = max((request.ancestors(request.randrange(max(request.rows, 1))) for _ in range(3)), key=len)
    size = len(history) + len(path)
    others = [token for token in range(min(vocab, 16)) if token not in start + end]
    text = request.sequence(others if others and request.chance(0.8) else letters, size)

    def plant(marker: list[int], at: int, probability: float) -> None:
        if request.chance(probability):
            text[at : at + len(marker)] = marker

    turn = request.choice((0, request.position(len(history) + 1), request.randint(0, len(history) // 2)))
    opened = turn + request.choice((0, request.position(size - turn + 1), request.randint(0, (size - turn) // 2)))
    started = opened + len(start)
    soon = len(history) + request.randint(-len(forced), len(path))
    spent = max(request.choice((soon, soon, request.position(size + 1))), started)
    plant(start + end, request.randint(0, turn), 0.3)
    plant(start, request.randint(started, spent), 0.4)
    plant(end, request.choice((max(spent - len(end), 0), request.position(size + 1))), 0.25)
    plant(forced[: request.count(len(forced))], max(spent - request.choice((0, 0, 1, 2)), 0), 0.8)
    plant(start, opened, 0.9)
    history[:] = text[: len(history)]
    for draft, token in zip(path, text[len(history) :], strict=False):
        drafts[draft] = token

    budget = request.negative() if request.chance(0.1) else request.limit(spent - started, 0.05)
    markers = {"start_marker": start, "end_marker": end, "forced_ending": ending}
    return {"thinking_budget": budget, "turn_starts": turn, **{name: markers[name] for name in widths}}


def strategy(batch: Batch) -> Args:
    vocab, num_drafts = batch.vocab_and_nodes(most_drafts=35)
    width, widths, trees = history_width(batch) + 6, marker_widths(batch), batch.trees(num_drafts)

    def values(request: Request) -> Args:
        history, drafts = [0] * request.count(width), request.sequence(request.alphabet(vocab), num_drafts)
        return {
            **thinking(request, history, drafts, vocab, widths),
            "logits": request.logits_rows(vocab),
            "tokens": history,
            "lengths": len(history),
            "drafts": request.spoiled(drafts, vocab, "negative_drafts") if request.chance(0.3) else drafts,
        }

    return batch.pack(values, logits=vocab, tokens=width, drafts=num_drafts, **widths) | batch.rows() | trees
