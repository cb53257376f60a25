"""`python -m tests.faults` lists every seeded fault, with the property that catches it."""

import itertools
import sys

from tests.faults import FAULTS

for module, faults in itertools.groupby(FAULTS, key=lambda fault: fault.function.__module__):
    print(f"\n{sys.modules[module].__doc__}")
    for fault in faults:
        print(f"  {fault.name} ({fault.op}, {fault.caught_by})\n      {' '.join(fault.function.__doc__.split())}")
