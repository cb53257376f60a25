"""The watchful interpreter catches each kind of fault that it is trusted to rule out."""

import pytest
import torch
import triton
import triton.language as tl

from tests.gpu.interpreter import call, watching
from tests.gpu.memory import MemoryFault


@triton.jit
def copy(source, result, source_step, result_step, count):
    index = tl.program_id(0)
    tl.store(result + index * result_step, tl.load(source + index * source_step), mask=index < count)


@triton.jit
def shift(values):
    own = values + tl.program_id(0)
    tl.store(own + 1, tl.load(own))


@triton.jit
def rotate(values, BARRIER: tl.constexpr):
    lanes = tl.arange(0, 4)
    loaded = tl.load(values + (lanes + 1) % 4)
    if BARRIER:
        tl.debug_barrier()
    tl.store(values + lanes, loaded)


@triton.jit
def double(values, LANES: tl.constexpr, SPAN: tl.constexpr, PEEK: tl.constexpr):
    """Each live lane stores where it loaded. With PEEK, another lane has loaded there before."""
    lanes = tl.arange(0, LANES)
    if PEEK:
        tl.load(values + (lanes + 1) % 4, mask=lanes < 4)
    own = values + lanes % SPAN
    tl.store(own, 2 * tl.load(own, mask=lanes < 4), mask=lanes < 4)


@triton.jit
def number_one_place(values):
    tl.store(values + tl.zeros((4,), tl.int32), tl.arange(0, 4))


@triton.jit
def count_and_read(values):
    tl.atomic_add(values + tl.arange(0, 4), 1.0, sem="relaxed")
    tl.load(values)


@triton.jit
def read_back(values):
    tl.store(values, 1.0)
    tl.load(values + tl.arange(0, 4))


@triton.jit
def note_arrival(counter, arrivals):
    tl.store(arrivals + tl.atomic_add(counter, 1), tl.program_id(0))


@triton.jit
def last_one_sums(counter, values, total, ORDER: tl.constexpr):
    tl.store(values + tl.program_id(0), 1)
    tl.debug_barrier()
    if tl.atomic_add(counter, 1, sem=ORDER) == 3:
        tl.store(total, tl.sum(tl.load(values + tl.arange(0, 4)), 0))


def watch(launcher):
    """The launcher gets a source with gaps between its elements, a written tensor and an output."""
    source, written, output = torch.arange(8.0)[::2], torch.zeros(4), torch.empty(4)
    with watching({"source": source}, {"written": written}, {"output": output}, launches=2):
        launcher(source, written, output)
    return output


def test_a_right_launcher_passes():
    output = watch(lambda s, w, o: (copy[(4,)](s, o, 2, 1, 4), rotate[(1,)](o, True)))
    assert output.tolist() == [2, 4, 6, 0]


def test_a_thread_may_store_where_it_alone_has_loaded():
    output = watch(lambda s, w, o: (copy[(4,)](s, o, 2, 1, 4), double[(1,)](o, 128, 4, False, num_warps=2)))
    assert output.tolist() == [0, 4, 8, 12]


FAULTS = [
    ("load outside", lambda s, w, o: copy[(5,)](s, o, 2, 1, 4)),
    ("load outside", lambda s, w, o: copy[(2,)](s, o, 1, 1, 4)),
    ("store outside", lambda s, w, o: copy[(2,)](s, o, 2, -1, 4)),
    ("store outside", lambda s, w, o: copy[(1,)](w, s, 1, 1, 4)),
    ("output is not fully written", lambda s, w, o: copy[(4,)](s, o, 2, 1, 3)),
    ("before anything wrote it", lambda s, w, o: copy[(4,)](s.new_empty(4), o, 1, 1, 4)),
    ("race on written", lambda s, w, o: copy[(4,)](s, w, 2, 0, 4)),
    ("race on written", lambda s, w, o: shift[(2,)](w)),
    ("no barrier between load and store", lambda s, w, o: rotate[(1,)](w, False)),
    # With fewer lanes than threads, each of AMD's waves of 64 has its own copy of them.
    ("no barrier between load and store", lambda s, w, o: double[(1,)](w, 64, 4, False, num_warps=2)),
    ("no barrier between load and store", lambda s, w, o: double[(1,)](w, 128, 2, False, num_warps=2)),
    ("no barrier between load and store", lambda s, w, o: double[(1,)](w, 128, 4, True, num_warps=2)),
    ("no barrier between store and load", lambda s, w, o: read_back[(1,)](w)),
    ("no barrier between atomic and load", lambda s, w, o: count_and_read[(1,)](w)),
    ("two lanes store different values", lambda s, w, o: number_one_place[(1,)](w)),
    ("3 launches", lambda s, w, o: [copy[(4,)](s, o, 2, 1, 4) for _ in range(3)]),
    ("called tolist", lambda s, w, o: s.tolist()),
    ("called __bool__", lambda s, w, o: bool(s)),
    ("called new_zeros", lambda s, w, o: s.new_zeros(4)),
    ("called tensor", lambda s, w, o: torch.tensor([1])),
]


@pytest.mark.parametrize(("message", "launcher"), FAULTS)
def test_a_fault_is_caught(message, launcher):
    with pytest.raises(MemoryFault, match=message):
        watch(launcher)


def test_programs_run_in_shuffled_order():
    counter, arrivals = torch.zeros(1, dtype=torch.int32), torch.empty(20, dtype=torch.int32)
    with watching({}, {"counter": counter}, {"arrivals": arrivals}, launches=1):
        note_arrival[(20,)](counter, arrivals)
    assert arrivals.tolist() == call.order != sorted(call.order) == list(range(20))


def test_only_an_ordering_atomic_hands_stores_to_another_program():
    def run(order):
        counter, values, total = torch.zeros(1, dtype=torch.int32), torch.empty(4), torch.empty(1)
        with watching({}, {"counter": counter}, {"values": values, "total": total}, launches=1):
            last_one_sums[(4,)](counter, values, total, order)
        return total.item()

    assert run("acq_rel") == 4
    with pytest.raises(MemoryFault, match="race on values"):
        run("relaxed")
