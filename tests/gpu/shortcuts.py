"""Makes Triton's interpreter several times faster, so that the whole shared suite fits in `make test`.

The interpreter works out an operation's types anew each time, which costs far more than the operation. Here the first
use of an operation on given types and shapes goes through the interpreter. If one NumPy call gives the same dtype and
bits, later uses make only that call. `--plain-interpreter` turns this off.
"""

import operator

import numpy as np
import triton.language as tl

_BINARY = {"add": np.add, "sub": np.subtract, "mul": np.multiply, "lshift": np.left_shift, "rshift": np.right_shift}
_BITWISE = {"and": np.bitwise_and, "or": np.bitwise_or, "xor": np.bitwise_xor}
_COMPARISONS = ("lt", "le", "gt", "ge", "eq", "ne")
# On these, and without mixing kinds, NumPy promotes as Triton does.
_KINDS = {"int1": "bool", "int32": "int", "int64": "int", "fp32": "float", bool: "bool", int: "int", float: "float"}


def install():
    """Call once the interpreter has patched the language."""
    for name, function in _BINARY.items():
        _shorten(tl.tensor, f"__{name}__", function, {"int"}, {"float"})
    _shorten(tl.tensor, "__add__", None, choose=_pointer_addition)
    for name, function in _BITWISE.items():
        _shorten(tl.tensor, f"__{name}__", function, {"int"}, {"bool"})
    for name in _COMPARISONS:
        _shorten(tl.tensor, f"__{name}__", getattr(operator, name), {"int"}, {"float"}, {"bool", "int"})
    _shorten(tl, "minimum", np.minimum, {"int"})
    _shorten(tl, "maximum", np.maximum, {"int"})
    _shorten(tl, "where", None, choose=_selection)
    for owner, name in ((tl, "cast"), (tl.tensor, "to")):
        _shorten(owner, name, None, choose=_integer_cast)


def _pointer_addition(operands, result):
    pointer, offset = operands
    if isinstance(pointer, tl.tensor) and pointer.dtype.is_ptr() and _kind(offset) == "int":
        width = max(pointer.dtype.element_ty.primitive_bitwidth // 8, 1)
        return lambda address, steps: (address.view(np.int64) + np.int64(width) * steps).view(np.uint64)
    return None


def _selection(operands, result):
    if _kind(operands[1]) == _kind(operands[2]) is not None:
        dtype = result.handle.data.dtype
        return lambda condition, first, second: np.where(condition, first, second).astype(dtype)
    return None


def _integer_cast(operands, result):
    if len(operands) == 2 and _kind(operands[0]) in ("int", "bool") and _kind(result) == "int":
        dtype = result.handle.data.dtype
        return lambda value, _: np.atleast_1d(value).astype(dtype)
    return None


def _kind(operand):
    return _KINDS.get(operand.dtype.name if isinstance(operand, tl.tensor) else type(operand))


def _shorten(owner, name, function, *kinds, choose=None):
    slow, known = getattr(owner, name), {}

    def learn(operands, values, result):
        fast = choose(operands, result) if choose else function if set(map(_kind, operands)) in kinds else None
        if fast is None:
            return None
        mine, theirs = fast(*values), result.handle.data
        same = (mine.dtype, mine.shape, mine.tobytes()) == (theirs.dtype, theirs.shape, theirs.tobytes())
        return (fast, result) if same else None

    def shortened(*operands, **keywords):
        if keywords:
            return slow(*operands, **keywords)
        key, values, plain = [], [], []
        for operand in operands:
            if type(operand) is tl.constexpr:
                operand = operand.value
            plain.append(operand)
            if type(operand) is tl.tensor:
                data = operand.handle.data
                key += operand.dtype.name, data.dtype, data.shape, operand.type is operand.dtype
                values.append(data)
            else:
                # An integer's type follows from its size.
                key.append(int if type(operand) is int and abs(operand) < 2**31 else repr(operand))
                values.append(operand)
        key = tuple(key)
        if shortcut := known.get(key):
            fast, model = shortcut
            result = _copy(model)
            result.handle = _copy(model.handle)
            result.handle.data, result.handle.attr = fast(*values), {}
            return result
        result = slow(*operands)
        if key not in known:
            known[key] = learn(plain, values, result)
        return result

    setattr(owner, name, shortened)


def _copy(original):
    copy = object.__new__(type(original))
    copy.__dict__.update(original.__dict__)
    return copy
