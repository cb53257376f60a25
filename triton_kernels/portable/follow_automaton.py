import triton.language as tl

from torch_specops.limits import MAX_DRAFTS
from torch_specops.triton_kernels.portable.automaton_masks import bytes_of, target_of
from torch_specops.triton_kernels.portable.launch import Call, unspecialized
from torch_specops.triton_kernels.portable.masks import DEAD, NO_GRAMMAR
from torch_specops.triton_kernels.portable.values import load_int, load_long, row_of

_DRAFTS = tl.constexpr(MAX_DRAFTS)


def follow_automaton(call: Call) -> None:
    batch, k = call["drafts"].shape
    call.set(batch=batch, k=k)
    call.launch(follow_automaton_kernel, batch)


@unspecialized
def follow_automaton_kernel(
    row_states, batch, k, transitions, transitions_format, transitions_stride, transitions_len, states, states_format,
    drafts, drafts_format, drafts_stride, parents, parents_format, parents_stride,
    vocab_bytes, vocab_bytes_stride, vocab_bytes_len, vocab_offsets, vocab_offsets_format, vocab_offsets_len,
    marker, marker_format, marker_len, marker_edges, marker_edges_format, marker_edges_stride,
):  # fmt: skip
    """A program takes a request, and reads its drafts in order: a parent comes before its child."""
    # In fp32, which Ascend's vector unit compares. The states so far stay on the chip, so nothing stored is read back.
    places = tl.arange(0, _DRAFTS).to(tl.float32)
    for request in range(tl.program_id(0), batch, tl.num_programs(0)):
        root, own = load_int(states, states_format, request), row_of(row_states, k + 1, request)
        root = tl.where((root >= NO_GRAMMAR) & (root < transitions_len), root, DEAD)
        tl.store(own, root)
        state, reached = root, tl.zeros((_DRAFTS,), tl.float32)
        for i in range(k):
            token = load_long(row_of(drafts, drafts_stride, request), drafts_format, i)
            parent = load_int(row_of(parents, parents_stride, request), parents_format, i, True, i - 1)
            if (parent < 0) | (parent >= i):
                state = root
            elif parent != i - 1:
                state = tl.sum(tl.where(places == parent.to(tl.float32), reached, 0.0), 0).to(tl.int32)
            if (state >= 0) & (token >= 0):
                column = marker_len
                for j in range(marker_len):
                    column = tl.where((j < column) & (load_long(marker, marker_format, j) == token), j, column)
                whole = target_of(
                    marker_edges, marker_edges_format, marker_edges_stride, transitions_len, state, column, True
                )
                place, end = bytes_of(
                    vocab_offsets, vocab_offsets_format, vocab_offsets_len - 1, vocab_bytes_len, token, whole < 0
                )
                state = tl.where(place < end, state, whole)
                while (state >= 0) & (place < end):
                    byte = tl.load(row_of(vocab_bytes, vocab_bytes_stride, place)).to(tl.int32) & 0xFF
                    state = target_of(
                        transitions, transitions_format, transitions_stride, transitions_len, state, byte, True
                    )
                    place += 1
            tl.store(own + i + 1, state)
            reached = tl.where(places == tl.cast(i, tl.float32), state.to(tl.float32), reached)
