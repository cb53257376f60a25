"""Each of torch's faults that we work around, with no op of ours. A strict xfail that passes says that this torch has
mended one: give it a `mended` version, and delete the workaround once the oldest supported torch has it.
"""

import pytest
import torch


@torch.library.custom_op("torch_faults::increment", mutates_args=["x"])
def increment(x: torch.Tensor) -> None:
    x.add_(1)


@torch.library.custom_op("torch_faults::increment_and_count", mutates_args=["x"])
def increment_and_count(x: torch.Tensor, by: torch.Tensor) -> torch.Tensor:
    return x.add_(by).new_ones(())


increment_and_count.register_fake(lambda x, by: x.new_empty(()))


def view_at_a_symbolic_offset(x):
    """ops/_views.py"""
    increment(x[:, -1])


def copy_of_a_view(x):
    """`_copying_by_index` in ops/_inductor.py"""
    copy = x[1:].clone()
    increment(copy)
    return copy


def read_before_a_write(x):
    """`_reading_first` in ops/_inductor.py"""
    before = x - 1
    return before + increment_and_count(x, before.amax())


def copy_before_a_write(x):
    """`_keep_copies` in ops/_inductor_passes.py"""
    copy = x.clone()
    x.add_(5)
    increment(copy)
    return copy


def returned_view_of_an_input(x):
    """`_return_views_of_inputs` in ops/_inductor_passes.py"""
    x.add_(1)
    return x[x.shape[0] // 4 :]


def fault(program, mended="99"):
    expected = torch.__version__ < mended
    return pytest.param(
        program, marks=pytest.mark.xfail(expected, reason="torch's", raises=AssertionError, strict=True)
    )


@pytest.mark.parametrize(
    "program",
    [
        fault(view_at_a_symbolic_offset),
        fault(copy_of_a_view),
        fault(read_before_a_write),
        fault(copy_before_a_write),
        fault(returned_view_of_an_input, mended="2.14"),
    ],
)
def test_inductor_gives_eagers_result(program):
    graph = torch.compile(program, dynamic=True, fullgraph=True)
    for offset in (0, 2) if program is not returned_view_of_an_input else (2,):
        memory, expected = torch.arange(450.0).view(10, 9, 5), torch.arange(450.0).view(10, 9, 5)
        torch.testing.assert_close((graph(memory[offset:]), memory), (program(expected[offset:]), expected))
