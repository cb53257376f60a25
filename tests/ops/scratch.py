"""Steps of awkward sizes with every control on, and the scratch that a device's launcher takes for them."""

import itertools
from unittest import mock

import pytest
import torch

from tests.ops.calls import as_tensors
from tests.ops.catalogue import VALID
from torch_specops.ops import OPS
from torch_specops.triton_kernels.portable.launch import launcher_in

TOP_N = 20
# For the plan and the like, and for each row's likeliest tokens.
BYTES_A_ROW = 256 + 8 * TOP_N


def step_of(dtype, vocab, requests, rows, history, listed):
    """Uninitialised, so no size costs anything. `listed` is the width of each list of ids."""
    k = max(-(-rows // requests) - 1, 0)
    sizes = {"R": rows, "V": vocab, "L": history, "K": k, "M": rows, **dict.fromkeys("BPS", requests)}
    sizes |= {"word_length": 8 * listed, **dict.fromkeys(("n", "ids", "bad_words", "allowed"), listed)}
    specs, args = OPS["decode_step_"].specs, {}
    for name in [*as_tensors(VALID["decode_step_"], "cpu").keys() - {"parents", "top_n"}, "draft_logits"]:
        shape = [sizes.get(dim, 4) + extra for dim, extra in specs[name].dims]
        args[name] = torch.empty(shape, dtype=dtype if "logits" in name else specs[name].dtypes[0], device="meta")
    return args | {"top_n": TOP_N}


# (requests, rows): with drafts, without, and a batch that is mostly in prefill.
_BATCHES = ((32, 192), (1, 1), (256, 256), (64, 3))
_SIZES = itertools.product((8191, 32_000, 128_256, 262_147), _BATCHES, (4096, 2**31 - 1))
STEPS = [
    pytest.param(step_of(dtype, vocab, *batch, history, vocab // 256), id=f"{dtype}-{vocab}-{batch}-{history}")
    for (vocab, batch, history), dtype in itertools.product(_SIZES, (torch.bfloat16, torch.float32))
]


def scratch_bytes(new_call, package, args):
    """`new_call` makes the backend's `Call`. Nothing is launched."""
    declared = OPS["decode_step_"]
    args = declared.bind((), args)
    args |= zip(declared._check(args)[1], declared.fake(**args), strict=True)
    call = new_call(args)
    with mock.patch.object(call, "run") as run:
        launcher_in("decode_step_", f"torch_specops.{package}")(call)
    assert run.call_count >= 4
    return sum(value.nbytes for name, value in call.values.items() if torch.is_tensor(value) and name not in args)


def bookkeeping(args):
    return BYTES_A_ROW * max(len(args["logits"]), len(args["seeds"]))
