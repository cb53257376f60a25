"""What tests/ops replays on every backend catches every mutant."""

import pytest

from tests.mutants.__main__ import main
from tests.ops.catalogue import MUTANTS
from tests.ops.replay import regressions_of, replay
from torch_specops import reference, testing


def test_every_mutant_has_a_name_of_its_own_and_a_regression_example():
    assert len({mutant.name for mutant in MUTANTS}) == len(MUTANTS)
    recorded = {name: op for op in testing.OPS for name in regressions_of(op)}
    assert recorded == {mutant.name: mutant.op for mutant in MUTANTS}, "run `python -m tests.mutants`"


@pytest.mark.parametrize("mutant", MUTANTS, ids=str)
def test_regression_example_catches_its_mutant(mutant):
    entry = regressions_of(mutant.op)[mutant.name]
    replay(mutant.op, entry, getattr(reference, mutant.op))
    with pytest.raises(AssertionError):
        replay(mutant.op, entry, mutant.in_kernel)
    assert entry["fault"] == mutant.function.__doc__, f"run `python -m tests.mutants {mutant.name}`"


def test_command_searches_only_for_new_and_named_mutants(tmp_path, capsys):
    first, second = [mutant for mutant in MUTANTS if mutant.op == "append_tokens_"][:2]
    main([], tmp_path, [first])
    main([], tmp_path, [first, second])
    assert list(regressions_of(first.op, tmp_path)) == [first.name, second.name]
    main([second.name], tmp_path, [second])
    assert list(regressions_of(first.op, tmp_path)) == [second.name]
    assert capsys.readouterr().out.split() == [first.name, second.name, second.name]
