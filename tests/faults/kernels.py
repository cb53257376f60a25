"""Index widths, tiles, threads and precision"""

import torch

from tests.faults.catalogue import fault


@fault("verify_drafts")
def drafts_truncated_to_int32(call):
    """Drafts are truncated to 32 bits."""
    return call.run(drafts=call.drafts.int())


@fault("apply_top_k_top_p_")
def top_k_truncated_to_int32(call):
    """`top_k` is truncated to 32 bits."""
    call.run(top_k=None if call.top_k is None else call.top_k.int())


@fault("verify_drafts")
def last_partial_tile_dropped(call):
    """Tokens after the last full tile of 1024 are never read."""
    vocab = call.logits.shape[1]
    return call.run(logits=call.logits.index_fill(1, torch.arange(vocab // 1024 * 1024 or vocab, vocab), -torch.inf))


@fault("apply_grammar_bitmask_", "inputs_unchanged")
def store_past_row_end(call):
    """A vector store runs one lane past the end of a row."""
    call.run()
    rows, vocab = call.logits.shape
    if rows and vocab % 8 and call.logits.stride(0) > vocab and call.logits.stride(1) == 1:
        call.logits.as_strided((1,), (1,), call.logits.storage_offset() + vocab).fill_(-torch.inf)


@fault("ngram_propose")
def first_token_of_tile_missed(call):
    """The first token of each later tile of 256 is not loaded."""
    tokens = call.tokens.clone()
    for edge in range(256, tokens.shape[1], 256):
        tokens[call.lengths > edge + call.max_n, edge] = -1
    return call.run(tokens=tokens)


@fault("apply_allowed_tokens_", "any_thread_count")
def remainder_of_threads_dropped(call):
    """A long row is split evenly between threads, and the remainder goes to none."""
    vocab, before = call.logits.shape[1], call.logits.clone()
    call.run_host_kernel()
    covered = vocab - vocab % torch.get_num_threads() if vocab > 8192 else vocab
    call.logits[:, covered:] = before[:, covered:]


@fault("ngram_propose")
def tokens_compared_in_16_bits(call):
    """Only the low 16 bits of each token are kept."""
    return call.run(tokens=call.tokens % 2**16)


@fault("apply_top_k_top_p_")
def top_p_in_bfloat16(call):
    """`top_p` is rounded to bf16."""
    call.run(top_p=None if call.top_p is None else call.top_p.bfloat16())


@fault("apply_penalties_")
def penalties_rounded_twice(call):
    """Half-precision logits are rounded after the repetition penalty and again at the end."""
    call.run(frequency=None, presence=None)
    call.run(repetition=None)


@fault("token_logprobs")
def normaliser_loses_digits(call):
    """The row's maximum is added to the normaliser before it is subtracted from the logit."""
    logprobs, ranks, *top = call.run()
    largest = call.logits.float().nan_to_num(0.0, 0.0, 0.0).clamp(max=3000).max() if len(call.logits) else 0.0
    return logprobs - largest + largest, ranks, *top


@fault("verify_drafts")
def argmax_takes_last_tie(call):
    """Greedy ties go to the highest id."""
    logits, greedy = call.logits.float().clone(), (call.temperature.float() < 1e-5).tolist()
    slots = range(len(greedy)) if call.param_slots is None else call.param_slots.tolist()
    for slot, start, end in zip(slots, call.cu_rows[:-1], call.cu_rows[1:], strict=True):
        for row in logits[start:end] if slot >= 0 and greedy[slot] else ():
            row[(row == row.max()).nonzero()[:-1]] = -torch.inf
    return call.run(logits=logits)
