"""`python -m tests.mutants [MUTANT ...]` records a regression example for those named, and for any that has none."""

import configparser
import sys

from tests.ops.catalogue import MUTANTS
from tests.ops.replay import FOLDER, file_of, regressions_of
from torch_specops.testing.counterexample import source_of

# These take hundreds of calls or thousands of requests, where one call compared with the reference shows the fault.
TOO_SLOW_TO_REPLAY = ("whole_engine", "joint_distribution")
SEEDS = 30


def entry_of(mutant):
    caught_by = "equals_reference" if mutant.caught_by in TOO_SLOW_TO_REPLAY else mutant.caught_by
    in_kernel = mutant._replace(function=mutant.in_kernel, caught_by=caught_by)
    for seed in range(SEEDS):
        found = in_kernel.counterexample(seed=seed, shrink_steps=500)
        # A crash of the mutant is not its fault.
        if found and type(found.__cause__) is AssertionError:
            example = "\n".join(line.strip() for line in source_of(found.example).splitlines())
            return {"fault": mutant.function.__doc__, "shows": found.reason, "property": caught_by, "example": example}
    sys.exit(f"{caught_by} does not catch {mutant.name}")


def main(names, folder=FOLDER, mutants=MUTANTS):
    if unknown := set(names) - {mutant.name for mutant in mutants}:
        sys.exit(f"there is no mutant {', '.join(sorted(unknown))}")
    for op in dict.fromkeys(mutant.op for mutant in mutants):
        recorded, entries = regressions_of(op, folder), configparser.ConfigParser(interpolation=None)
        for mutant in (each for each in mutants if each.op == op):
            if mutant.name in names or mutant.name not in recorded:
                print(mutant.name, flush=True)
                recorded[mutant.name] = entry_of(mutant)
        wanted = {mutant.name for mutant in mutants}
        entries.read_dict({name: entry for name, entry in recorded.items() if name in wanted})
        with file_of(op, folder).open("w") as file:
            entries.write(file)


if __name__ == "__main__":
    main(sys.argv[1:])
