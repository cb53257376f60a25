"""Every hand-written kernel can be read alone. This reads the sources, so it covers Ascend's too."""

import ast

import pytest

from tests.gpu.runner import ROOT

MAX_PARAMETERS = 32
SOURCES = [path for folder in ("triton_kernels", "csrc_npu") for path in sorted((ROOT / folder).rglob("*.py"))]
# Tuples whose entries are all of one kind.
SEQUENCES = ("shape", "records", "addresses")


def faults_in(source):
    for function in ast.walk(ast.parse(source)):
        decorators = {ast.unparse(each) for each in getattr(function, "decorator_list", ())}
        if not decorators & {"unspecialized", "triton.jit"}:
            continue
        if len(function.args.args) > MAX_PARAMETERS:
            yield f"{function.name} has {len(function.args.args)} parameters"
        if "unspecialized" in decorators and "program" not in (ast.get_docstring(function) or ""):
            yield f"{function.name} has no docstring that says what one program does"
        for node in ast.walk(function):
            numbered = isinstance(node, ast.Subscript) and isinstance(node.slice, ast.Constant)
            if numbered and node.slice.value is not None and not ast.unparse(node.value).endswith(SEQUENCES):
                yield f"{function.name} reads a tuple by number: {ast.unparse(node)}"


def test_kernels_read_alone():
    assert {"plan.py", "decode_step.py", "id_lists.py"} <= {path.name for path in SOURCES}
    assert [f"{path.relative_to(ROOT)}: {fault}" for path in SOURCES for fault in faults_in(path.read_text())] == []


@pytest.mark.parametrize(
    ("source", "fault"),
    [
        (f"@triton.jit\ndef f({', '.join(f'x{i}' for i in range(33))}): pass", "f has 33 parameters"),
        ("@unspecialized\ndef f(x): pass", "f has no docstring that says what one program does"),
        ("@triton.jit\ndef f(row): return row[2] + row.shape[0]", "f reads a tuple by number: row[2]"),
    ],
)
def test_each_fault_is_seen(source, fault):
    assert list(faults_in(source)) == [fault]
