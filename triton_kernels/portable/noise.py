"""The random numbers of every op. All in int32, since Ascend shifts uint32 vectors as if they were signed."""

import triton
import triton.language as tl

from torch_specops.triton_kernels.portable.lanes import ASCEND

DRAW_BLOCK = tl.constexpr(256)
# A draw also uses the stream after its own.
PLAIN_STREAM, ACCEPTANCE_STREAM, RESIDUAL_STREAM = tl.constexpr(0), tl.constexpr(2), tl.constexpr(3)
DRAFTER_STREAM = tl.constexpr(5)
# The logarithm of the smallest positive float64: below it the reference's q is 0, and the draft is not tested.
LOG_OF_ZERO = tl.constexpr(-745.0)
_UNROLL = tl.constexpr(1 if ASCEND else 5)


@triton.jit
def _mix(first, second, rotation):
    first += second
    return first, ((second << rotation) | ((second >> (32 - rotation)) & ((1 << rotation) - 1))) ^ first


@triton.jit
def _four_rounds(first, second, first_key, second_key, injection):
    odd = injection & 1
    first, second = _mix(first, second, 17 - 4 * odd)
    first, second = _mix(first, second, 29 - 14 * odd)
    first, second = _mix(first, second, 16 + 10 * odd)
    first, second = _mix(first, second, 24 - 18 * odd)
    return first + first_key, second + (second_key + injection)


@triton.jit
def threefry(key, first, second):
    """The first output word of Threefry-2x32 with 20 rounds, for an int64 key and the counter (first, second)."""
    key0, key1 = key.to(tl.int32), (key >> 32).to(tl.int32)
    key2 = key0 ^ key1 ^ 0x1BD11BDA
    first, second = tl.broadcast(first + key0, second + key1)
    # Unrolled, this takes Ascend's compiler many times as long.
    for injection in tl.range(1, 6, loop_unroll_factor=_UNROLL):
        key0, key1, key2 = key1, key2, key0
        first, second = _four_rounds(first, second, key0, key1, injection)
    return first


@triton.jit
def uniform(seed, position, stream, index):
    """In (0, 1). `seed` is an int64 scalar, `position` any integer scalar, `index` an int32 scalar or vector."""
    word = threefry(seed, position.to(tl.int32), index + stream * 2**24)
    return (((word >> 9) & 0x7FFFFF).to(tl.float32) + 0.5) * 2.0**-23


@triton.jit
def gumbel(seed, position, stream, index):
    u = uniform(seed, position, stream, index)
    # The winners have u near 1, where a hardware logarithm loses its relative accuracy: there -log u = 2 atanh s.
    s = (1.0 - u) / (1.0 + u)
    square = s * s
    series = s * (2.0 + square * (2.0 / 3 + square * (2.0 / 5 + square * (2.0 / 7))))
    return -tl.log(tl.where(u > 0.75, series, -tl.log(u)))
