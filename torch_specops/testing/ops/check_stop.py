import numpy as np

from torch_specops.packing import pack_vocab
from torch_specops.testing.strategies import Args, Batch, Request, Scale


class Strings:
    """A table of empty, short and long tokens over few bytes, and stop strings cut from what requests say."""

    def __init__(self, batch: Batch, vocab: int) -> None:
        shared = batch.shared
        self.used = batch.uses("stop_strings", 0.8)
        self.count, self.width = (batch.width(35), 2 * batch.width(512) + 1) if self.used else (0, 0)
        self.letters = batch.pick((b"ab", b"abc", b"a", b"ab\0\xc3\xa9\xff"))
        longest = 3 if batch.scale is Scale.TINY else shared.choice((3, 9, 70, 300))
        pieces = [self._random(shared, shared.choice((0, 1, 1, 1, 2, 2, 3, longest))) for _ in range(min(vocab, 23))]
        known = vocab - (vocab > 1 and shared.chance(0.2, "out_of_vocabulary"))
        self.table = [pieces[token % len(pieces)] for token in range(known if self.used else 0)]

    def text(self, ids: list[int]) -> bytes:
        return b"".join(self.table[token] for token in ids if 0 <= token < len(self.table))

    def values(self, request: Request, history: list[int], new_tokens: list[int]) -> Args:
        """Stop strings that mostly end in the new tokens' bytes, and reach back as far as their length allows."""
        if not self.used:
            return {}
        old, new = self.text(history[-self.width - 3 :]), self.text(new_tokens)
        table, sizes = np.zeros((self.count, self.width), dtype=np.int64), []
        for row in table:
            size = request.choice((self.width, request.randint(1, self.width), request.randint(0, min(self.width, 3))))
            end = len(old) + request.randint(min(len(new), 1), len(new))
            string = bytearray((old + new)[max(end - size, 0) : end] or self._random(request, size))
            if string and request.chance(1 - 1 / (1 + self.count / 2)):
                string[request.position(len(string))] = request.choice(self.letters + b"z")
            row[: len(string)] = string
            sizes.append(len(string))
        return {"stop_bytes": table, "stop_lengths": sizes}

    def shared_values(self) -> Args:
        return pack_vocab(self.table)._asdict() if self.used else {}

    def _random(self, request: Request, size: int) -> bytes:
        return bytes(request.choices(self.letters, k=size))


def limits(request: Request, generated: int, steps: int) -> Args:
    """Limits that mostly fall within this step."""
    return {
        "num_generated": generated,
        "min_tokens": request.limit(request.choice((0, 0, generated + request.randint(0, steps)))),
        "max_tokens": request.limit(max(generated + request.choice((steps + 5, request.randint(-1, steps + 1))), 0)),
    }


def strategy(batch: Batch) -> Args:
    vocab, width = batch.pick((2, 3, 5, 9, 300)), batch.size()
    columns, num_ids = batch.width(300), batch.width(300)
    batch.add_requests(crowd=130 if max(width, columns, num_ids) < 70 else 0)
    strings, optional = Strings(batch, vocab), batch.optional("num_stop_ids")

    def values(request: Request) -> Args:
        alphabet = request.alphabet(vocab)
        history = request.sequence(alphabet, request.count(width))
        new_tokens = request.sequence(alphabet, request.count(columns))
        ids = [request.choice((request.negative(), vocab + 1, request.limit(vocab + 2))) for _ in range(num_ids)]
        if new_tokens and ids and request.chance(0.5):
            stop = request.choice((vocab, request.choice(alphabet)))
            new_tokens[request.position(len(new_tokens))] = stop
            ids[request.position(num_ids)] = ids[request.position(num_ids)] = stop
        if new_tokens and request.chance(0.1, "negative_drafts"):
            new_tokens[request.position(len(new_tokens))] = -1
        generated = request.choice((request.count(len(history)), request.randint(0, min(len(history), 2))))
        return {
            "new_tokens": new_tokens,
            "num_new": len(new_tokens),
            "stop_ids": ids,
            **limits(request, generated, len(new_tokens)),
            **optional(num_stop_ids=request.count(num_ids)),
            **strings.values(request, history, new_tokens),
            **({"tokens": history, "lengths": len(history)} if strings.used else {}),
        }

    return batch.pack(values, new_tokens=columns, stop_ids=num_ids, tokens=width) | strings.shared_values()
