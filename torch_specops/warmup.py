"""Compiles the accelerator kernels before the first request arrives."""

import itertools
from collections.abc import Iterable, Iterator, Sequence

import torch
from torch import Tensor
from torch.utils._pytree import tree_map_only

from torch_specops.backends import backend_for
from torch_specops.limits import TABLE_WORDS
from torch_specops.ops import OP_NAMES, OPS
from torch_specops.ops._call import Op
from torch_specops.ops._checks import Args
from torch_specops.ops._specs import Spec
from torch_specops.ops.draft_table import TABLE, new_draft_table

_DISTRIBUTIONS = ("draft_probs", "draft_logits")
_LEFT_OUT = ("drafts", "parents", "mask_rows", "vocab_ids", *_DISTRIBUTIONS)
# A GPU has one set of kernels for rows that it can read 16 bytes at a time, and one for all others.
_VOCABS = (8, 7)


def warmup(
    device: torch.device | str,
    dtype: torch.dtype,
    *,
    draft_dtype: torch.dtype | None = None,
    parameter_dtype: torch.dtype = torch.float32,
    fields: Sequence[Tensor] = (),
    ops: Iterable[str] | None = None,
) -> None:
    """Compile and load the kernels for these dtypes, so that no later call waits for the compiler.

    On a GPU this covers every batch size, length, vocabulary, draft count and stride, int32 and int64 in any mix,
    and any choice of optional arguments. Call it once for each device and set of dtypes, outside graph capture. The
    CPU's kernels are compiled already, so there it does nothing.

    Args:
        device: where the ops will run.
        dtype: the logits' dtype.
        draft_dtype: that of `draft_probs` or `draft_logits`, if `verify_drafts` or `decode_step_` will get either.
        parameter_dtype: that of temperatures, top-p, min-p, penalties and biases. Beam scores are taken to be fp32.
        fields: an example of `spec_info_filter`'s fields. Not needed for up to 7 whose entries are contiguous.
        ops: the names of the ops to prepare. Default: all.

    Example:
        >>> warmup("cpu", torch.bfloat16, ops=["ngram_propose", "verify_drafts"])
    """
    device, wanted = torch.device(device), set(OP_NAMES if ops is None else ops)
    if unknown := sorted(wanted - set(OP_NAMES)):
        raise ValueError(f"warmup: there is no op named {', '.join(unknown)}; the ops are {', '.join(OP_NAMES)}")
    if backend_for(device.type) in ("cpu", "reference"):
        return
    dtypes = {"logits": dtype, "logprobs": dtype, **dict.fromkeys(_DISTRIBUTIONS, draft_dtype or dtype)}
    for op in (op for name, op in OPS.items() if name in wanted):
        # A call that leaves out every float parameter gets the kernels for fp32 ones.
        always = any(torch.float64 in spec.dtypes for name, spec in op.specs.items() if name in op.required)
        parameters = {parameter_dtype, parameter_dtype if always else torch.float32}
        for (names, plain, vocab), each in itertools.product(_variants(op, fields, bool(draft_dtype)), parameters):
            tensors = {name: _smallest(name, op.specs[name], vocab, dtypes, each) for name in names}
            op.overload(**tree_map_only(Tensor, lambda tensor: tensor.to(device), tensors | plain))


def _variants(op: Op, fields: Sequence[Tensor], distributions: bool) -> Iterator[tuple[list[str], Args, int]]:
    """(tensor arguments, other arguments, V) of one call for each set of kernels that the op has.

    An optional tensor selects no kernel, but a launch may be skipped without it, so all that go together are passed.
    """
    names = [name for name in op.specs if name in op.required or name not in _LEFT_OUT]
    if "fields" in op.defaults:
        yield names, {"fields": []}, 0
        # The kernel follows from the number of fields, in powers of two, and from the least contiguous of them.
        for field, bits in itertools.product(fields, range(len(fields).bit_length())):
            yield ["keep_ids"], {"have_ids": None, "fields": [field] * 2**bits}, 0
        return
    if op.defaults.keys() & {"caches", "state_caches"}:
        # There is a kernel for a few tensors and one for many.
        for count in (1, 17):
            entries = [torch.zeros(1, 1) for _ in range(count)]
            if "values" in op.defaults:
                yield ["kept", "cu_kept"], {"state_caches": entries, "values": [each[:, 0] + 0 for each in entries]}, 0
            else:
                yield names, {"caches": entries}, 0
        return
    counts = [each.name for each in op.overload._schema.arguments if str(each.type) == "int" or each.name == "top_n"]
    extras = [[], *([name] for name in _DISTRIBUTIONS if distributions and name in op.specs)]
    has_rows = any(("V", 0) in spec.dims for spec in op.specs.values())
    for extra, vocab in itertools.product(extras, _VOCABS if has_rows else [0]):
        yield names + extra, dict.fromkeys(counts, 1), vocab


def _smallest(name: str, spec: Spec, vocab: int, dtypes: dict[str, torch.dtype], parameters: torch.dtype) -> Tensor:
    """A valid argument of a call in which every size but V is 1."""
    if spec is TABLE:
        return new_draft_table(1)
    shape = [{"V": vocab, "byte": 256, "guess": TABLE_WORDS}.get(dim, 1 + extra) for dim, extra in spec.dims]
    dtype = parameters if torch.float64 in spec.dtypes else dtypes.get(name, spec.dtypes[0])
    if spec.dims[-1][1]:  # Offsets.
        return torch.arange(2, dtype=dtype).view(shape)
    return torch.full(shape, -1 if name == "parents" else int(dtype.is_floating_point), dtype=dtype)
