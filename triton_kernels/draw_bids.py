import triton
import triton.language as tl

from torch_specops.triton_kernels.block_stats import new_block_stats, row_totals, stats_of, store_stats
from torch_specops.triton_kernels.draw import Sampling, best_block, best_token
from torch_specops.triton_kernels.portable.launch import Call, unspecialized
from torch_specops.triton_kernels.portable.noise import PLAIN_STREAM, gumbel
from torch_specops.triton_kernels.portable.plan import GREEDY_BELOW
from torch_specops.triton_kernels.portable.shard_candidates import PIECES, piece_of, set_candidate
from torch_specops.triton_kernels.portable.values import INF, entry_of, load_float, load_long
from torch_specops.triton_kernels.tiles import BLOCK, TILE, Row, blocks_of, count_of, load_raw, only, set_alignment


def draw_bids(call: Call) -> None:
    new_block_stats(call)
    set_alignment(call, "logits")
    call.launch(draw_bids_kernel, PIECES.value * call["num_rows"], warps=8)


@triton.jit
def _survivors(piece, blocks, lowest, ALIGNED: tl.constexpr):
    values = load_raw(piece, blocks, ALIGNED)
    return tl.where(values < lowest, -INF, values)


@unspecialized
def draw_bids_kernel(
    bids, block_stats, logits, logits_stride, logits_stride1, num_rows, vocab, first_block, lowest, lowest_format,
    temperature, temperature_format, seeds, seeds_format, positions, positions_format, ALIGNED: tl.constexpr,
):  # fmt: skip
    """A program stores the statistics of one piece of a row, and samples from it as the step does from a row."""
    for item in range(tl.program_id(0), num_rows * PIECES, tl.num_programs(0)):
        index, start, size = piece_of(item, vocab)
        piece = Row(entry_of(logits, logits_stride, logits_stride1, index, start), logits_stride1.to(tl.int64), size)
        stats, num_blocks = stats_of(block_stats, vocab, index) + 2 * (start // BLOCK), size // BLOCK
        floor = load_float(lowest, lowest_format, index, 0.0)
        divisor = load_float(temperature, temperature_format, index, 0.0)
        greedy = divisor < GREEDY_BELOW
        divisor = tl.where(greedy, 1.0, divisor)
        for tile in range(count_of(size, TILE)):
            blocks = blocks_of(tile)
            store_stats(stats, num_blocks, blocks, _survivors(piece, blocks, floor, ALIGNED), divisor)
        tl.debug_barrier()

        top, _, status = row_totals(stats, num_blocks, divisor)
        log_mass, noise, score, token = 0.0, 0.0, 0.0, 0
        if status == 0:
            seed, position = load_long(seeds, seeds_format, index), load_long(positions, positions_format, index)
            sampling, origin = (
                Sampling(top, divisor, greedy, seed, position, PLAIN_STREAM),
                first_block + start // BLOCK,
            )
            block = best_block(sampling, stats, num_blocks, origin)
            best, token = best_token(sampling, origin + block, _survivors(piece, only(block), floor, False))
            if not greedy:
                log_mass = (tl.load(stats + block) - top) / divisor + tl.log(tl.load(stats + num_blocks + block))
                noise, score = gumbel(seed, position, PLAIN_STREAM, origin + block), best
        set_candidate(bids, item, tl.where(status == 2, INF, top), log_mass, noise, score, token)
