"""Gathers what each op's `test_<op>.py` declares, for the suites that cover every op.

- `VALID`: a call with two requests and every option on, as lists.
- `LAUNCHES`: how many kernels that call launches, on "gpu" and "npu".
- `WRONG`, if any: (argument, value) pairs that must be refused, beyond those in `test_wrong_values.py`.
- `WRONG_IN_64_BITS`, if any: the same, where the value would be valid if it were cut to 32 bits.
- Functions under `@mutant`.
"""

import importlib

from tests.mutants import declare
from torch_specops import testing
from torch_specops.ops._processors import PROCESSORS

_MODULES = {op: importlib.import_module(f"tests.ops.test_{op.rstrip('_')}") for op in testing.OPS}


def declared(name, *default):
    return {op: getattr(module, name, *default) for op, module in _MODULES.items()}


VALID = declared("VALID")
VALID["decode_step_"] = {
    name: VALID[each.op].get(dict(each.renamed).get(name, name))
    for each in PROCESSORS
    for name in each.arguments()
    if name not in each.either[1:]
} | VALID["decode_step_"]
GPU_LAUNCHES = {op: counts["gpu"] for op, counts in declared("LAUNCHES").items()}
NPU_LAUNCHES = {op: counts["npu"] for op, counts in declared("LAUNCHES").items()}
MUTANTS = list(declare.MUTANTS)
MUTANT_NAMED = {mutant.name: mutant.function for mutant in MUTANTS}
