"""An op that writes a view inside a compiled or exported graph changes the same memory as it does eagerly."""

import math
import random

import pytest
import torch
from torch.export import Dim

import torch_specops as specops
from tests.ops.calls import VALID, as_tensors
from torch_specops.ops import OPS

WRITERS = [op for op in VALID if OPS[op].written]


@pytest.fixture(autouse=True)
def fresh_compiler():
    torch.compiler.reset()
    # That cache outlives the process, and its key knows nothing of how our ops are traced.
    with torch._functorch.config.patch(enable_autograd_cache=False):
        yield


def cut(buffer, kind, shape):
    """A view of this shape. `buffer` is [rows + 2, length, columns + 3], and the length changes from call to call."""
    rows, columns = shape[0], math.prod(shape[1:])
    matrix = {
        "first position": lambda: buffer[:rows, 0, :columns],
        "last position": lambda: buffer[:rows, -1, :columns],
        "inner": lambda: buffer[1 : rows + 1, 1, 2 : columns + 2],
        "reshaped": lambda: buffer.flatten(0, 1)[:rows, :columns],
        "last rows": lambda: buffer.flatten(0, 1)[-rows:, -columns:],
        "stepped": lambda: buffer.flatten(0, 1)[1 : 2 * rows : 2, :columns],
        "transposed": lambda: buffer.flatten()[3 : 3 + rows * columns].view(columns, rows).T,
    }[kind]()
    return matrix[:, 0] if len(shape) == 1 else matrix if len(shape) == 2 else matrix.unflatten(1, shape[1:])


KINDS = ("first position", "last position", "inner", "reshaped", "last rows", "stepped", "transposed")


class Edits(torch.nn.Module):
    """Every writing op, each written argument a drawn view of its own input or of a tensor made in the graph."""

    def __init__(self, seed):
        super().__init__()
        draw = random.Random(seed)
        self.written = [(op, name) for op in WRITERS for name in OPS[op].written]
        self.kinds = dict(zip(self.written, draw.sample(KINDS * 2, len(self.written)), strict=True))
        self.made_inside = draw.sample(self.written, 3)
        self.typed = [op for op in WRITERS if op != "decode_step_" and draw.random() < 0.5]

    def forward(self, buffers, calls):
        buffers = {
            key: buffer + 0 if key in self.made_inside else buffer
            for key, buffer in zip(self.written, buffers, strict=True)
        }
        before, results = [buffer * 2 for buffer in buffers.values()], []
        for op, args in calls.items():
            views = {name: cut(buffers[op, name], self.kinds[op, name], SHAPES[op, name]) for name in WRITTEN[op]}
            returned = getattr(specops if op in self.typed else torch.ops.specops, op)(**args, **views)
            results += [*(returned or ()), *(view + 0 for view in views.values())]
        return before, results, [buffers[key] for key in self.made_inside]

    def inputs(self, length, offset):
        """(allocations, arguments). Each buffer begins `offset` entries into its allocation."""
        calls, allocations = {op: as_tensors(VALID[op], "cpu") for op in WRITERS}, []
        for op, name in self.written:
            value = calls[op].pop(name)
            rows, columns = len(value), value[0].numel()
            allocations.append(torch.ones(offset + rows + 2, length, columns + 3, dtype=value.dtype))
            cut(allocations[-1][offset:], self.kinds[op, name], value.shape).copy_(value)
        return allocations, ([allocation[offset:] for allocation in allocations], calls)


WRITTEN = {op: OPS[op].written for op in WRITERS}
SHAPES = {(op, name): tuple(as_tensors(VALID[op], "cpu")[name].shape) for op in WRITERS for name in WRITTEN[op]}


def assert_equals_eager(module, graph, calls):
    for length, offset in calls:
        (expected_memory, eager), (memory, traced) = module.inputs(length, offset), module.inputs(length, offset)
        torch.testing.assert_close((graph(*traced), memory), (module(*eager), expected_memory), rtol=0, atol=0)


def seeds(*quick):
    return [*quick, *(pytest.param(seed, marks=pytest.mark.long) for seed in range(100, 106))]


def exported(module, offset):
    _, example = module.inputs(3, offset)
    shapes = torch.export.ShapesCollection()
    for buffer in example[0]:
        shapes[buffer] = {1: Dim.AUTO}
    return torch.export.export(module, example, dynamic_shapes=shapes)


@pytest.mark.parametrize("seed", seeds(0))
@pytest.mark.parametrize("backend", ["inductor", "aot_eager"])
def test_views_under_compile(backend, seed):
    module = Edits(seed)
    graph = torch.compile(module, backend=backend, fullgraph=True)
    # The second length compiles again, with a dynamic shape.
    assert_equals_eager(module, graph, [(3, 2 * (seed % 2)), (3, 1), (4, 2 - 2 * (seed % 2)), (6, 3), (5, 0)])


@pytest.mark.parametrize("seed", seeds(1))
def test_views_under_inference_mode(seed):
    module = Edits(seed)
    with torch.inference_mode():
        graph = torch.compile(module, backend="aot_eager", fullgraph=True, dynamic=True)
        assert_equals_eager(module, graph, [(11, 0), (4, 2)])


@pytest.mark.parametrize("seed", seeds(2))
def test_views_in_a_saved_program(seed, tmp_path):
    module = Edits(seed)
    torch.export.save(exported(module, 0).run_decompositions(), tmp_path / "edits.pt2")
    assert_equals_eager(module, torch.export.load(tmp_path / "edits.pt2").module(), [(3, 0), (5, 2)])


@pytest.mark.long
@pytest.mark.parametrize("seed", seeds(3))
def test_views_under_aot_inductor(seed, tmp_path):
    module = Edits(seed)
    package = torch._inductor.aoti_compile_and_package(exported(module, 0), package_path=str(tmp_path / "edits.pt2"))
    assert_equals_eager(module, torch._inductor.aoti_load_package(package), [(3, 0), (5, 0), (4, 2)])


def test_the_last_position_is_masked_and_sampled():
    def step(logits, cu_rows, allowed, zeros):
        last = logits[:, -1]
        specops.apply_allowed_tokens_(last, cu_rows, allowed)
        return specops.verify_drafts(last, cu_rows, allowed[:, :0], zeros.float(), zeros, zeros).new_tokens

    args = torch.randn(3, 5, 40), torch.arange(4), torch.full((3, 1), 7), torch.zeros(3, dtype=torch.int64)
    assert torch.compile(step, dynamic=True, fullgraph=True)(*args).tolist() == [[7]] * 3


def test_a_view_at_a_fixed_offset_is_not_copied(monkeypatch):
    def step(logits, vocab):
        for view in (logits, logits[:, :vocab], logits.view(-1, 20)):
            specops.apply_allowed_tokens_(view, torch.tensor([0, 1]), torch.tensor([[7]]))

    seen, run, buffer = [], specops._C.run, torch.zeros(7, 40)
    monkeypatch.setattr(specops._C, "run", lambda op, args, *rest: seen.append(args["logits"]) or run(op, args, *rest))
    graph = torch.compile(step, dynamic=True, fullgraph=True)
    for logits in (buffer[2:5], buffer):
        graph(logits, 33)
        assert [seen.pop().data_ptr() for _ in range(3)] == [logits.data_ptr()] * 3
    assert buffer.isinf().sum(1).tolist() == [39, 0, 39, 0, 0, 0, 0]


def test_a_clone_of_an_input_that_moves_in_its_storage():
    def biased(logits):
        copy = logits.clone()
        specops.apply_logit_bias_(copy, torch.tensor([0, 1]), torch.tensor([[0]]), torch.tensor([[1.0]]))
        return copy

    graph = torch.compile(biased, fullgraph=True)
    for vocab, offset in [(3, 0), (4, 2), (6, 3)]:
        logits = torch.randn(7 + offset, vocab)[offset:]
        assert torch.equal(graph(logits), biased(logits))
