import math

from torch_specops.testing.ops.apply_allowed_tokens import listed
from torch_specops.testing.strategies import Args, Batch, Request


def strategy(batch: Batch) -> Args:
    vocab, _ = batch.vocab_and_rows()
    width, counted = batch.width(300), batch.optional("num_ids")(num_ids=0)

    def values(request: Request) -> Args:
        distinct = dict.fromkeys([*request.alphabet(vocab), *request.sample(range(vocab), min(vocab, width))])
        ids = [*distinct, *[-1] * width][:width]
        request.shuffle(ids)
        return {
            "logits": request.logits_rows(vocab),
            "bias": request.choices((1.0, -2.0, 0.1, 1e-3, 100.0, -100.0, 6e4, 0.0, -math.inf), k=width),
            **listed(request, "token_ids", request.spoiled(ids, vocab), counted),
        }

    return batch.pack(values, logits=vocab, token_ids=width, bias=width) | batch.rows()
