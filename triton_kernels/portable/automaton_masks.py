import triton
import triton.language as tl

from torch_specops.triton_kernels.portable.lanes import ASCEND, any_lane, load_if, store_if
from torch_specops.triton_kernels.portable.launch import Call, cdiv, own_work, unspecialized
from torch_specops.triton_kernels.portable.masks import DEAD
from torch_specops.triton_kernels.portable.values import clamp, load_int, row_of

# The words of a tile, and the tokens that walk at once. Ascend gathers one element at a time.
_WORDS, _TOKENS = map(tl.constexpr, (1, 1) if ASCEND else (16, 512))


def automaton_masks(call: Call) -> None:
    states, words = call["bitmask"].shape
    call.launch(automaton_masks_kernel, states if words else 0, call.splits_for(states, cdiv(words, _WORDS.value)))


@triton.jit
def bytes_of(vocab_offsets, vocab_offsets_format, num_tokens, num_bytes, token, live=True):
    """Where a token's bytes begin and end. Takes scalars or lanes."""
    known = (token >= 0) & (token < num_tokens) & live
    end = clamp(load_int(vocab_offsets, vocab_offsets_format, tl.where(known, token, 0) + 1, known), 0, num_bytes)
    begin = load_int(vocab_offsets, vocab_offsets_format, token, known)
    # Not a second clamp: ptxas before 13.4 can get one that feeds another wrong on sm_90.
    return tl.where((begin >= 0) & (begin < end), begin, end), end


@triton.jit
def target_of(edges, edges_format, edges_stride, num_states, state, column, live):
    """Where an edge in a table with a row for each state leads, or DEAD."""
    target = load_int(row_of(edges, edges_stride, state), edges_format, column, live, -1)
    return tl.where((target >= 0) & (target < num_states), target, DEAD)


@triton.jit
def state_after(
    start, token, transitions, format, stride, num_states, vocab_bytes, bytes_stride, num_bytes,
    offsets, offsets_format, num_tokens,
):  # fmt: skip
    """The state after a token's bytes, or DEAD. Takes a scalar token, or on a GPU lanes of them."""
    place, end = bytes_of(offsets, offsets_format, num_tokens, num_bytes, token)
    state = tl.where(place < end, start, DEAD)
    walking = any_lane(place < end)
    while walking:
        live = (state >= 0) & (place < end)
        byte = load_if(row_of(vocab_bytes, bytes_stride, place), live).to(tl.int32) & 0xFF
        after = target_of(transitions, format, stride, num_states, state, byte, live)
        state, place = tl.where(live, after, state), tl.where(live, place + 1, place)
        walking = any_lane((state >= 0) & (place < end))
    return state


@triton.jit
def _count_to(SIZE: tl.constexpr):
    if ASCEND:
        places = tl.cast(0, tl.int32)
    else:
        places = tl.arange(0, SIZE)
    return places


@unspecialized
def automaton_masks_kernel(
    bitmask, bitmask_width, transitions, transitions_format, transitions_stride, transitions_len,
    accepting, accepting_stride, vocab_bytes, vocab_bytes_stride, vocab_bytes_len,
    vocab_offsets, vocab_offsets_format, vocab_offsets_len, stop_ids, stop_ids_format, stop_ids_len, splits,
):  # fmt: skip
    """A program takes a state and a share of its words. Each lane walks one token's bytes from that state."""
    first_state, state_step, split = own_work(splits)
    for start in range(first_state, transitions_len, state_step):
        accepts = tl.load(row_of(accepting, accepting_stride, start)) != 0
        for base in range(split * _WORDS, bitmask_width, splits * _WORDS):
            columns = base + _count_to(_WORDS)
            words = columns * 0
            for first in range(32 * base, 32 * (base + _WORDS), _TOKENS):
                tokens = first + _count_to(_TOKENS)
                state = state_after(
                    start, tokens, transitions, transitions_format, transitions_stride, transitions_len,
                    vocab_bytes, vocab_bytes_stride, vocab_bytes_len,
                    vocab_offsets, vocab_offsets_format, vocab_offsets_len - 1,
                )  # fmt: skip
                bits = tl.where(state >= 0, 1, 0) << (tokens & 31)
                if not ASCEND:
                    bits = tl.sum(tl.reshape(bits, (_WORDS, 32)), 1)
                words |= bits
            for i in range(stop_ids_len):
                stop = load_int(stop_ids, stop_ids_format, i)
                own = tl.where(stop >> 5 == columns, 1, 0) << (stop & 31)
                words = tl.where(accepts, words | own, words & ~own)
            store_if(row_of(bitmask, bitmask_width, start) + columns, words, columns < bitmask_width)
