import triton.language as tl

from torch_specops.csrc_npu.draw import draw
from torch_specops.csrc_npu.ranking import best_after
from torch_specops.csrc_npu.tiles import status_of
from torch_specops.triton_kernels.portable.launch import Call, unspecialized
from torch_specops.triton_kernels.portable.noise import DRAW_BLOCK, PLAIN_STREAM, gumbel
from torch_specops.triton_kernels.portable.plan import GREEDY_BELOW
from torch_specops.triton_kernels.portable.shard_candidates import PIECES, piece_of, set_candidate
from torch_specops.triton_kernels.portable.values import INF, load_long, row_of


def draw_bids(call: Call) -> None:
    call.launch(draw_bids_kernel, PIECES.value * call["num_rows"])


@unspecialized
def draw_bids_kernel(
    bids, logits, logits_stride, num_rows, vocab, first_block, lowest, temperature,
    seeds, seeds_format, positions, positions_format,
):  # fmt: skip
    """A program finds the maximum of one piece of a row, and samples from it as the step does from a row."""
    for item in range(tl.program_id(0), num_rows * PIECES, tl.num_programs(0)):
        row, start, size = piece_of(item, vocab)
        piece, origin = row_of(logits, logits_stride, row) + start, first_block + start // DRAW_BLOCK
        floor, divisor = tl.load(lowest + row), tl.load(temperature + row)
        top, column = best_after(piece, 0.0, 0, size, INF, -1)
        top = tl.where(top < floor, -INF, top)
        status = status_of(top)
        log_mass, noise, score, token = 0.0, 0.0, 0.0, tl.where(status == 0, origin * DRAW_BLOCK + column, 0)
        if (status == 0) & (divisor >= GREEDY_BELOW):
            seed, position = load_long(seeds, seeds_format, row), load_long(positions, positions_format, row)
            token, score, block_score, _ = draw(
                piece, size, origin, floor, top, divisor, None, 0.0, 0.0, 0.0, False, seed, position, PLAIN_STREAM
            )
            noise = gumbel(seed, position, PLAIN_STREAM, token // DRAW_BLOCK)
            log_mass = block_score - noise
        set_candidate(bids, item, top, log_mass, noise, score, token)
