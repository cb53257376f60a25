"""The sharded step in real processes over gloo. One start of three ranks runs every scenario."""

from functools import partial

import pytest
import torch
import torch.distributed as dist
import torch.fx.experimental._config
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.tensor import Replicate, Shard, distribute_tensor
from torch.fx.experimental.proxy_tensor import make_fx

import torch_specops as specops
from benchmarks.processes import on_processes
from tests.ops.ranks import on_ranks, split_at
from torch_specops.bench import BUILDERS, SyntheticData
from torch_specops.distributed import decode_step_
from torch_specops.distributed.entry import bind_step
from torch_specops.distributed.step import sharded_step_
from torch_specops.testing.calls import without

VOCAB = 1000
BORDERS = (0, 300, 310, 1024)
GROUPS = {
    "history": specops.History,
    "sampling": specops.Sampling,
    "stops": specops.Stops,
    "controls": specops.Controls,
}


def step_of(workload="everything", batch=3, vocab=VOCAB):
    torch.manual_seed(0)
    args = BUILDERS[f"decode_step_, {workload}"](SyntheticData(vocab, 3, 40), batch, "cpu", torch.bfloat16).args
    args["parents"] = torch.tensor([[-1, 0, 0]] * batch)
    return args.pop("logits"), args


def outcome(function, batch=3):
    """The results and the history, or the error. `function` gets the whole logits, and the other arguments."""
    logits, args = step_of(batch=batch)
    try:
        return *function(logits, args), args["tokens"], args["lengths"]
    except (ValueError, TypeError) as error:
        return str(error)


def with_borders(borders, step=decode_step_, **options):
    def run(logits, args):
        start, end = borders[dist.get_rank(options.get("group")) :][:2]
        shard = torch.nn.functional.pad(logits, (0, 24), value=99.0)[:, start:end]
        return step(shard, **args, vocab_start=start, vocab_size=VOCAB, **options)

    return run


def in_groups(shard, cu_rows, drafts, **args):
    groups = [kind(**{name: args.pop(name) for name in kind._fields if name in args}) for kind in GROUPS.values()]
    return decode_step_(shard, cu_rows, drafts, *groups, **args)


def searched(run):
    """With a `top_k` that no list holds, and without one."""
    return lambda logits, args: run(logits, args | {"top_k": torch.tensor([200, 0, 50], dtype=args["top_k"].dtype)})


def scenarios(backend):
    # Sizes that happen to be equal in the first call would be taken to stay so.
    torch.fx.experimental._config.use_duck_shape = False
    mesh, rank, pair = init_device_mesh("cpu", (3,)), dist.get_rank(), dist.new_group([0, 2])
    grid = init_device_mesh("cpu", (1, 3))
    compiled = torch.compile(decode_step_, fullgraph=True, dynamic=True, backend=backend)
    traced = torch.compile(decode_step_, fullgraph=True, backend=backend)

    def as_dtensor(placement, step=decode_step_):
        return lambda logits, args: step(distribute_tensor(logits, mesh, [placement]), **args)

    def twice_biased(logits, args):
        args["bias_ids"][0, :2] = 5
        return with_borders(BORDERS)(logits, args)

    def on_one_rank(name, value, step=decode_step_):
        def run(logits, args):
            if rank == 1:
                args[name][0] = value
            before = args["lengths"].clone()
            try:
                return with_borders(BORDERS, step)(logits, args)
            except ValueError:
                assert torch.equal(args["lengths"], before)
                raise

        return run

    # Only the middle rank moves, after a step in which all was well.
    moved = (0, 301, 310) if rank == 1 else BORDERS
    return {
        "uneven": outcome(with_borders(BORDERS)),
        "gap": outcome(with_borders(moved)),
        "wrong value": outcome(twice_biased),
        "other drafts": outcome(on_one_rank("drafts", 7)),
        "one wrong value": outcome(on_one_rank("temperature", -1.0)),
        "one wrong call": outcome(
            lambda logits, args: with_borders(BORDERS)(logits, args | {"top_q": rank % 2 or None})
        ),
        "bounded": outcome(with_borders(BORDERS, max_top_k=50)),
        "one top_k past the bound": outcome(on_one_rank("top_k", 51, partial(decode_step_, max_top_k=50))),
        "searched": outcome(searched(with_borders(BORDERS))),
        "groups": outcome(with_borders(BORDERS, in_groups)),
        "subgroup": outcome(with_borders((0, 504, VOCAB), group=pair) if rank != 1 else unsharded),
        "dtensor": outcome(as_dtensor(Shard(1))),
        "two dimensions": outcome(
            lambda logits, args: decode_step_(distribute_tensor(logits, grid, [Shard(0), Shard(1)]), **args)
        ),
        "replicated": outcome(as_dtensor(Replicate())),
        "not flattened": outcome(lambda logits, args: as_dtensor(Shard(2))(logits[None], args)),
        # A second trace of the whole step, on each rank, is too slow for every run.
        "traced dtensor": outcome(as_dtensor(Shard(1), traced)) if backend == "inductor" else None,
        "traced bound": outcome(with_borders(BORDERS, traced, max_top_k=50)) if backend == "inductor" else None,
        "compiled": outcome(with_borders(BORDERS, compiled)),
        "compiled, searched": outcome(searched(with_borders(BORDERS, compiled))),
        "compiled, other drafts": outcome(on_one_rank("drafts", 7, compiled)),
        "compiled, one wrong value": outcome(on_one_rank("temperature", -1.0, compiled)),
        "compiled, another batch": torch.compiler.set_stance("fail_on_recompile")(outcome)(
            with_borders(BORDERS, compiled), batch=5
        ),
    }


def unsharded(logits, args):
    return torch.ops.specops.decode_step_(logits, **args)


@pytest.fixture(scope="module", params=["eager", pytest.param("inductor", marks=pytest.mark.long)])
def ranks(request):
    return on_processes(3, scenarios, request.param)


@pytest.mark.parametrize(
    "scenario",
    [
        "uneven",
        "bounded",
        "searched",
        "groups",
        "subgroup",
        "dtensor",
        "two dimensions",
        "compiled",
        "compiled, searched",
        "compiled, another batch",
    ],
)
def test_every_rank_gets_the_unsharded_results(scenario, ranks):
    expected = outcome(searched(unsharded) if "searched" in scenario else unsharded, 5 if "batch" in scenario else 3)
    assert expected[1].sum() > len(expected[1])
    for rank in ranks:
        torch.testing.assert_close(rank[scenario], expected)


@pytest.mark.parametrize(
    ("scenario", "message"),
    [
        ("gap", "rank 0 has 0 to 300 of 1000, rank 1 has 301 to 310 of 1000"),
        ("wrong value", "bias_ids[0] lists token 5 twice"),
        ("other drafts", "ranks 0 and 1 differ in drafts"),
        ("compiled, other drafts", "ranks 0 and 1 differ in drafts"),
        ("one top_k past the bound", "top_k[0] on rank 1 is past max_top_k"),
        ("not flattened", "must have shape [R, columns]"),
        ("replicated", "sharded on their last dimension alone"),
    ],
)
def test_every_rank_gets_the_error(scenario, message, ranks):
    for rank in ranks:
        assert message in rank[scenario]


@pytest.mark.parametrize(
    ("scenario", "message"),
    [
        ("one wrong value", "temperature[0]"),
        ("compiled, one wrong value", "temperature[0]"),
        ("one wrong call", "top_q"),
    ],
)
def test_one_ranks_error_ends_every_ranks_step(scenario, message, ranks):
    """The scenarios after these show that the ranks have stayed in step."""
    first, own, last = (rank[scenario] for rank in ranks)
    assert message in own and "rank 1 refused" in first and "rank 1 refused" in last


@pytest.mark.long
@pytest.mark.parametrize("ranks", ["inductor"], indirect=True)
@pytest.mark.parametrize("scenario", ["traced dtensor", "traced bound"])
def test_other_calls_can_be_traced(scenario, ranks):
    for rank in ranks:
        torch.testing.assert_close(rank[scenario], outcome(unsharded))


def test_a_graph_leaves_no_float_sum_to_the_compiler():
    """Each rank's Inductor would choose its order."""
    logits, args = step_of()

    def step(shard, given):
        return sharded_step_(shard, bind_step((), given | {"top_n": 2}), 0, VOCAB, lambda sent: sent.expand(3, -1), abs)

    graph = make_fx(step, tracing_mode="fake")(logits, without(args, "top_n"))
    summing = ("sum", "logsumexp", "cumsum", "mean", "softmax", "mm")
    sums = [node for node in graph.graph.nodes if str(node.target).partition(".")[2].lstrip("_").startswith(summing)]
    assert sums and not [node for node in sums if node.meta["val"].is_floating_point()]


PENALTIES = ("repetition", "frequency", "presence")


@pytest.mark.parametrize(
    ("workload", "left_out", "more", "collectives", "percent"),
    [
        ("top-p", ["top_p"], {}, 1, 1),
        ("top-p", ["top_p"], {"top_n": 5}, 2, 1.2),
        ("top-p", [], {}, 4, 1.4),
        ("controls", [], {"max_top_k": 64}, 2, 1.2),
        ("controls", [], {"max_top_k": 64, "top_n": 5}, 3, 1.4),
        ("controls", [], {"max_top_k": 128}, 3, 2),
        ("controls", [*PENALTIES, "top_p"], {}, 4, 1.4),
        # Two searches in so few collectives need wide digits.
        ("controls", PENALTIES, {}, 4, 6.1),
        # Penalised logits have 32 bits to search.
        ("controls", [], {}, 8, 8.5),
    ],
)
def test_traffic_against_gathering_128k_tokens_from_eight_ranks(workload, left_out, more, collectives, percent):
    logits, args = step_of(workload, batch=8)
    sent = []
    results, _ = on_ranks(logits, without(args, *left_out) | more, split_at(0, 500, VOCAB), sent=sent)
    assert len(sent) == collectives and results[0].num_kept.all()
    assert sum(sent) / len(logits) < percent / 100 * 2 * 128_256 / 8


@pytest.mark.parametrize("processed", [False, True])
def test_logprobs_of_logits_that_need_a_gradient_refuse_the_backward_pass(processed):
    logits, args = step_of("logprobs")
    (result,), _ = on_ranks(logits.requires_grad_(), args | {"processed_logprobs": processed}, [(0, VOCAB)])
    with pytest.raises(RuntimeError, match="has no gradient"):
        result.token_logprobs.sum().backward()


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"top_q": 1}, "the unknown argument top_q"),
        ({"seeds": None}, "needs seeds"),
        ({"vocab_start": None}, "vocab_start and vocab_size are needed"),
    ],
)
def test_a_wrong_call_is_named(change, message):
    logits, args = step_of()
    with pytest.raises(TypeError, match=message):
        decode_step_(logits, **args | {"vocab_start": 0, "vocab_size": VOCAB} | change)
