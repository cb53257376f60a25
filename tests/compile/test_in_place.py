"""An op that writes in place means the same in a compiled or exported graph as it does eagerly."""

import pytest
import torch
from torch.export import Dim

import torch_specops as specops
from tests.compile.programs import CALLS, INPUTS, Program, assert_equals_eager, inputs

t = torch.tensor
BIAS = t([0, 1]), t([[0]]), t([[1.0]])


def seeds(*quick, long):
    return [*quick, *(pytest.param(seed, marks=pytest.mark.long) for seed in long if seed not in quick)]


def calls_for(seed, dynamic):
    """Any call may be the one that is traced. A static graph, too, must serve an input that moves in its storage."""
    calls = CALLS[seed % 3 :] + CALLS[: seed % 3]
    return calls if dynamic else [(calls[0][0], offset) for _, offset in calls]


def check_compiled(seed, dynamic, **options):
    program = Program(seed)
    graph = torch.compile(program.module(), fullgraph=True, dynamic=dynamic, **options)
    assert_equals_eager(program, graph, calls_for(seed, dynamic is not False))


def exported(program, seed):
    """(the exported program, the calls that it serves). Export may narrow the sizes, even to none."""
    for dynamic in (True, False)[1 - seed % 2 :]:
        calls = calls_for(seed, dynamic)
        example, shapes = (*inputs(*calls[0])[1], program.arguments), torch.export.ShapesCollection()
        for tensor in example[: len(INPUTS)] if dynamic else ():
            shapes[tensor] = dict.fromkeys(range(tensor.dim()), Dim.AUTO)
        saved = torch.export.export(program.module(), example, dynamic_shapes=shapes)
        if served := [call for call in calls if passes_guards(saved, (*inputs(*call)[1], program.arguments))]:
            return saved, served
    raise AssertionError("a static program refuses its own example")


def passes_guards(saved, arguments):
    try:
        saved.module()(*arguments)
    except (AssertionError, RuntimeError) as error:
        if "Guard" not in str(error) and "Expected input" not in str(error):
            raise
        return False
    return True


@pytest.mark.parametrize("seed", seeds(23, 44, 81, long=range(100)))
def test_inductor_with_static_shapes(seed):
    check_compiled(seed, False)


@pytest.mark.parametrize("seed", seeds(108, 121, long=range(100, 200)))
def test_inductor_with_dynamic_shapes(seed):
    check_compiled(seed, True if seed % 4 else None)


@pytest.mark.parametrize("seed", seeds(200, long=range(200, 220)))
def test_inductor_with_the_older_functionalization_that_vllm_selects(seed):
    with torch._inductor.config.patch(enable_auto_functionalized_v2=False):
        check_compiled(seed, bool(seed % 2))


@pytest.mark.parametrize("seed", seeds(220, 221, long=range(220, 260)))
def test_aot_eager(seed):
    check_compiled(seed, bool(seed % 2), backend="aot_eager")


@pytest.mark.parametrize("seed", seeds(260, long=range(260, 280)))
def test_inference_mode(seed):
    program = Program(seed)
    with torch.inference_mode():
        graph = torch.compile(program.module(), fullgraph=True, dynamic=bool(seed % 2))
        assert_equals_eager(program, graph, calls_for(seed, seed % 2))


@pytest.mark.parametrize("seed", seeds(280, 281, long=range(280, 310)))
def test_a_saved_program(seed, tmp_path):
    program = Program(seed)
    saved, calls = exported(program, seed)
    torch.export.save(saved.run_decompositions(), tmp_path / "program.pt2")
    loaded = torch.export.load(tmp_path / "program.pt2").module()
    assert_equals_eager(program, loaded, calls, aliases=False)


@pytest.mark.parametrize("seed", seeds(long=range(310, 330)))
def test_aot_inductor(seed, tmp_path):
    program = Program(seed)
    saved, calls = exported(program, seed)
    package = torch._inductor.aoti_compile_and_package(saved, package_path=str(tmp_path / "program.pt2"))
    loaded = torch._inductor.aoti_load_package(package)
    assert_equals_eager(program, loaded, calls, aliases=False)


def test_a_view_whose_offset_is_a_size():
    def step(logits):
        for view in (logits[0, 1:], logits[1, -3:]):
            specops.apply_min_tokens_(view, t([0, 1]), t([0]), t([1]), t([[5]]))

    logits, expected = torch.arange(560.0).view(2, 7, 40), torch.arange(560.0).view(2, 7, 40)
    expected[0, 1, 5] = expected[1, 4, 5] = -torch.inf
    torch.compile(step, dynamic=True, fullgraph=True)(logits)
    assert torch.equal(logits, expected)


def test_a_read_before_the_step_sees_the_old_lengths():
    def step(logits, tokens, lengths):
        base = lengths - 1
        history, greedy = specops.History(tokens, lengths, t([1])), specops.Sampling(t([0.0]), t([0]))
        stops = specops.Stops(t([0]), t([9]), t([[-1]]))
        return base + specops.decode_step_(logits[base], t([0, 1]), tokens[:, :0] + 0, history, greedy, stops).num_kept

    assert torch.compile(step, fullgraph=True)(torch.eye(4), t([[1, 0, 0]]), t([1])).tolist() == [1]


@pytest.mark.parametrize("backend", ["aot_eager", pytest.param("inductor", marks=pytest.mark.long)])
def test_caches_that_are_views_of_one_buffer_in_another_dtype(backend):
    def commit(raw):
        caches = [raw.view(torch.int32)[0], raw.view(torch.int32)[1]]
        specops.commit_inputs_(caches, t([0]), t([0, 1, 2]), t([0, 3]), t([0, 3]), t([[0, 2]]))

    raw = torch.arange(6.0).view(2, 1, 3)
    torch.compile(commit, backend=backend, fullgraph=True)(raw)
    assert raw.tolist() == [[[0, 2, 2]], [[3, 5, 5]]]


def test_copies_stay_copies():
    def step(logits):
        edited = logits.clone()
        logits.add_(10)
        specops.apply_logit_bias_(edited, *BIAS)
        specops.apply_logit_bias_(logits, *BIAS)
        return edited, logits.clone()

    logits = torch.zeros(1, 2)
    results = torch.compile(step, fullgraph=True)(logits)
    logits.fill_(-1)
    assert [result.tolist() for result in results] == [[[1, 0]], [[11, 10]]]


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
