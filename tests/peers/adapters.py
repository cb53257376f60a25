"""vLLM's Triton routines behind our ops' signatures, for `testing.check`. vllm-ascend's take the same arguments.

An adapter only lays its arguments out as the runner does. It drops what vLLM's front end never lets through.
"""

import torch

from torch_specops import testing

# What no step of the runner holds. Its logits are a contiguous fp32 copy.
NOT_IN_VLLM = ["strides", "garbage", "empty", "prefill", "padding_rows", "out_of_vocabulary", "huge_integers"]
NOT_IN_VLLM += ["float16", "bfloat16", "float64", "int32_results"]


def check(op, adapter, *without, examples=30):
    """Against the reference alone: the other properties call the interpreter many more times."""
    lacks = [*NOT_IN_VLLM, *without]
    return testing.check(
        op, adapter, without=lacks, properties=["equals_reference"], examples=examples, shrink_steps=150
    )


def rows_of(cu_rows):
    """Each row's request, and its place among that request's rows."""
    requests = torch.arange(len(cu_rows) - 1).repeat_interleave(cu_rows.diff())
    return requests, (torch.arange(len(requests)) - cu_rows[requests]).int()


def inputs_of(drafts, requests, places):
    return torch.nn.functional.pad(drafts, (1, 0))[requests, places].int()


def packed(token_ids, *beside):
    """Each row's count of real ids, and the tables with those first."""
    order = (token_ids < 0).int().argsort(dim=1, stable=True)
    return (token_ids >= 0).sum(1).int(), *(each.gather(1, order) for each in (token_ids.int(), *beside))


def lists(apply_logit_bias):
    """Allowed ids, logit bias and `min_tokens`, which are one kernel."""

    def run(logits, cu_rows, allowed=None, biases=None, stops=None, generated=0, least=None):
        requests, places = rows_of(cu_rows)
        zeros, nothing = torch.zeros(len(cu_rows) - 1, dtype=torch.int32), torch.full((len(cu_rows) - 1, 1), -1)
        allowed, stops = packed(nothing if allowed is None else allowed), packed(nothing if stops is None else stops)
        biases = packed(*biases or (nothing, nothing.float()))
        positions = (zeros + generated)[requests] + places - 1
        least = zeros if least is None else least
        apply_logit_bias(logits, requests, positions, *allowed, *biases, least, stops[0], zeros, stops[1])

    def apply_allowed_tokens_(logits, cu_rows, token_ids):
        run(logits, cu_rows, allowed=token_ids)

    def apply_logit_bias_(logits, cu_rows, token_ids, bias):
        run(logits, cu_rows, biases=(token_ids, bias))

    def apply_min_tokens_(logits, cu_rows, num_generated, min_tokens, stop_ids):
        run(logits, cu_rows, stops=stop_ids, generated=num_generated, least=min_tokens)

    return {each.__name__: each for each in (apply_allowed_tokens_, apply_logit_bias_, apply_min_tokens_)}


def penalties(module):
    def apply(
        logits, cu_rows, tokens, lengths, prompt_lengths, drafts, *, repetition=None, frequency=None, presence=None
    ):
        (requests, places), batch, vocab = rows_of(cu_rows), len(lengths), logits.shape[1]
        counts = [torch.zeros(batch, width, dtype=torch.int32) for width in (-(-vocab // 32), vocab)]
        history = tokens.int(), prompt_lengths.minimum(lengths).int(), lengths.int()
        module.bincount(torch.arange(batch), *history, *counts, max(int(lengths.max()), 1))
        given = zip((repetition, frequency, presence), (1.0, 0.0, 0.0), strict=True)
        weights = [torch.full((batch,), off) if each is None else each for each, off in given]
        module.apply_penalties(logits, requests, inputs_of(drafts, requests, places), places, *weights, *counts)

    return apply


def bad_words(module):
    def apply(logits, cu_rows, tokens, lengths, prompt_lengths, drafts, word_tokens, word_offsets):
        (requests, places), count = rows_of(cu_rows), word_offsets.shape[1] - 1
        num_words, offsets = torch.zeros(len(lengths), dtype=torch.int32), torch.zeros_like(word_offsets)
        words = torch.zeros_like(word_tokens)
        for request, (row, bounds) in enumerate(zip(word_tokens, word_offsets.tolist(), strict=True)):
            real = [word for word in row.tensor_split(bounds)[1:-1] if len(word) and word.min() >= 0]
            num_words[request], sizes = len(real), torch.tensor([0, *map(len, real)]).cumsum(0)
            offsets[request, : len(sizes)], words[request, : sizes[-1]] = sizes, torch.cat([row[:0], *real])
        history = tokens, prompt_lengths.minimum(lengths), lengths, inputs_of(drafts, requests, places)
        module.apply_bad_words(logits, requests, words, offsets, num_words, *history, places, count)

    return apply


def min_p(module):
    def apply(logits, cu_rows, temperature, *, min_p=None):
        if min_p is not None:
            (requests, _), greedy = rows_of(cu_rows), temperature < 1e-5
            scaled = logits / temperature.masked_fill(greedy, 1)[requests, None]
            before = scaled.clone()
            module.apply_min_p(scaled, requests, min_p.masked_fill(greedy, 0))
            logits.masked_fill_(scaled.isneginf() & ~before.isneginf(), -torch.inf)

    return apply


def greedy_verification(rejection_sample):
    def verify(logits, cu_rows, drafts, temperature, seeds, seq_lens):
        (requests, places), k = rows_of(cu_rows), drafts.shape[1]
        layout = cu_rows.int(), seq_lens[requests] + places, torch.arange(len(seeds)), requests, places
        inputs, greedy = inputs_of(drafts, requests, places), torch.zeros(len(seeds))
        tokens, counts = rejection_sample(logits, None, inputs, *layout, greedy, seeds.long(), max(k, 1))
        return tokens[:, : k + 1].masked_fill(torch.arange(k + 1) >= counts[:, None], -1), counts, counts * 0

    return verify
