"""What tests/ops replays on every backend catches every fault."""

import runpy

import pytest

from tests.faults import FAULTS, keep
from tests.faults.kept import KEPT
from tests.ops.test_kept import replay
from torch_specops import reference


def test_every_fault_has_a_kept_example():
    kept = {name: op for name, (op, _, _) in KEPT.items()}
    assert len(kept) == len(FAULTS), "run `python -m tests.faults.keep`, and give each fault a name of its own"
    assert kept == {fault.name: fault.op for fault in FAULTS}, "run `python -m tests.faults.keep`"


@pytest.mark.parametrize("fault", FAULTS, ids=lambda fault: fault.name)
def test_kept_example_catches_its_fault(fault):
    replay(fault.name, getattr(reference, fault.op))
    with pytest.raises(AssertionError):
        replay(fault.name, fault.in_kernel)
    assert f"# {fault.function.__doc__}\n" in keep.KEPT_FILE.read_text(), (
        f"run `python -m tests.faults.keep {fault.name}`"
    )


def test_command_searches_only_for_new_and_named_faults(tmp_path, capsys):
    path, (first, second) = tmp_path / "kept.py", [fault for fault in FAULTS if fault.op == "append_tokens_"][:2]
    keep.main([], path, [first])
    keep.main([], path, [first, second])
    assert list(runpy.run_path(str(path))["KEPT"]) == [first.name, second.name]
    keep.main([second.name], path, [second])
    assert list(runpy.run_path(str(path))["KEPT"]) == [second.name]
    assert capsys.readouterr().out.split() == [first.name, second.name, second.name]
