import collections
import inspect
import math
from unittest import mock

import pytest
import torch

from tests.mutants.declare import mutant
from tests.mutants.own_sampler import Sampler
from tests.ops.calls import INF, NAN, ROWS, WALK, call, one_hot
from torch_specops import reference
from torch_specops.limits import DRAW_BLOCK
from torch_specops.reference.batch import softmax
from torch_specops.reference.noise import Noise

VALID = {**ROWS, **WALK, "seq_lens": [3, 3], "draft_probs": [[[0.25] * 4]] * 2}
LAUNCHES = {"gpu": 3, "npu": 4}
WRONG = [("cu_rows", [0, 1, 5])]


def verify(device, logits, drafts, temperature=1.0, seeds=(0,), q=None, int_dtype=torch.int32, **options):
    """One request for each seed, all with the same rows. Returns each one's tokens, and the statuses."""
    batch = len(seeds)
    args = {
        "logits": logits * batch,
        "cu_rows": [len(logits) * request for request in range(batch + 1)],
        "drafts": drafts if isinstance(drafts[0], list) else [drafts] * batch,
        "temperature": [temperature] * batch,
        "seeds": list(seeds),
        "seq_lens": [3] * batch,
        **({} if q is None else {"draft_probs": [q] * batch}),
    }
    tokens, counts, status = call("verify_drafts", device, int_dtype, **{**args, **options})
    assert all(set(row[count:]) <= {-1} for row, count in zip(tokens, counts, strict=True))
    return [row[:count] for row, count in zip(tokens, counts, strict=True)], status


def logs(*rows):
    return [[math.log(p) if p else -INF for p in row] for row in rows]


@pytest.fixture
def seeds(emulated, examples):
    """Many where a draw is cheap; an emulated backend gets as many as its --examples allow."""
    return range(8 * examples if emulated else 20_000)


def assert_follows(tokens, probabilities):
    """Every count is within 4.5 standard deviations, and an impossible token never comes."""
    counts = collections.Counter(row[0] for row in tokens)
    assert set(counts) <= set(range(len(probabilities)))
    for token, p in enumerate(probabilities):
        assert abs(counts[token] - len(tokens) * p) <= 4.5 * math.sqrt(len(tokens) * p * (1 - p))


@pytest.mark.parametrize("q", [None, [[0.5, 0.5]]])
def test_padding_draft_is_never_accepted(device, seeds, q):
    tokens, _ = verify(device, logs([0.5, 0.5], [0.5, 0.5]), [-1], seeds=seeds, q=q)
    assert {len(row) for row in tokens} == {1}
    assert_follows(tokens, [0.5, 0.5])


@pytest.mark.parametrize("q", [None, [[0.0, 1.0], [0.0, 0.0], [0.0, 0.0]]])
def test_walk_ends_at_the_first_padding_draft(device, q):
    assert verify(device, one_hot([1] * 4, 2), [1, -1, 0], q=q)[0] == [[1, 1]]


def test_draft_slot_without_a_row_is_not_verified(device):
    assert verify(device, one_hot([0], 2), [0], temperature=0.0)[0] == [[0]]


def test_draft_is_not_cut_to_32_bits(device):
    assert verify(device, one_hot([1, 1], 2), [2**32 + 1], int_dtype=torch.int64)[0] == [[1]]


@pytest.mark.parametrize(("p", "q"), [([0, 1], [1.0, 0.0]), ([0, 1, 0], [1.0, 0.0, 0.0]), ([0, 1], None)])
def test_impossible_draft_is_always_rejected(device, seeds, p, q):
    tokens, _ = verify(device, logs(p, p), [0], seeds=seeds, q=q and [q])
    assert {tuple(row) for row in tokens} == {(1,)}


@pytest.mark.parametrize("p", [[0.1, 0.9], [0.5, 0.5], [0.6, 0.4], [0.50005, 0.49995, 0]])
def test_deterministic_draft_is_accepted_as_often_as_the_target_draws_it(device, seeds, p):
    logits = [[value + 5 for value in row] for row in logs(p, p)]
    tokens, _ = verify(device, logits, [0], seeds=seeds)
    assert_follows(tokens, p)
    assert all(len(row) == (2 if row[0] == 0 else 1) for row in tokens)


@pytest.mark.parametrize(
    ("p", "q", "num_acceptable"), [([0.1, 0.6, 0.3], [0.6, 0.3, 0.1], 1), ([0.5, 0.5, 0], [0.5, 0.0, 0.5], 0)]
)
def test_rejection_sampling_follows_the_target(device, seeds, p, q, num_acceptable):
    drafts = torch.multinomial(torch.tensor(q), len(seeds), True, generator=torch.Generator().manual_seed(0))
    limits = [num_acceptable] * len(seeds)
    tokens, _ = verify(device, logs(p, p), drafts[:, None].tolist(), seeds=seeds, q=[q], num_acceptable=limits)
    assert_follows(tokens, p)


def test_a_seed_gives_the_same_tokens_in_any_batch_and_with_any_integer_dtype(device):
    logits = [[0.0] * 300]
    alone = verify(device, logits, [-1], seeds=[7])[0]
    together = verify(device, logits, [-1], seeds=[3, 7], int_dtype=torch.int64)[0]
    assert together[1:] == alone != together[:1]


def test_both_halves_of_the_seed_matter(device):
    tokens, _ = verify(device, [[0.0] * 300], [-1], seeds=[1, 2, 2**32 + 1, -1], int_dtype=torch.int64)
    assert len({row[0] for row in tokens}) == 4


def test_residual_at_the_end_of_a_large_vocabulary(device):
    vocab = 131_072
    assert verify(device, one_hot([vocab - 1, 0], vocab), [0], q=[[1.0] + [0.0] * (vocab - 1)])[0] == [[vocab - 1]]


def test_greedy_takes_the_lowest_of_equal_maxima(device):
    row = [-1.0] * 600
    row[5], row[6], row[599] = -0.0, 0.0, 0.0
    assert verify(device, [row], [-1], temperature=0.0)[0] == [[5]]


@pytest.mark.parametrize("temperature", [0.0, 1.0])
@pytest.mark.parametrize(
    ("row", "status"), [([NAN] * 3, 2), ([0.0, -NAN, 0.0], 2), ([0.0, 0.0, INF], 2), ([-INF] * 3, 1)]
)
def test_unusable_row_is_flagged_only_when_reached(device, temperature, row, status):
    logits = [*one_hot([1], 3), row]
    assert verify(device, logits, [[1], [0]], temperature, seeds=[0, 0]) == ([[1], [1]], [status, 0])


NO_DISTRIBUTIONS = {
    "logits": [-2.0, 7.5, 1.0],
    "logprobs": [-1.2, -1.2, -0.9],
    "weights": [1.0, 1.0, 0.5],
    "not normalised after a cut": [0.5, 0.25, 0.0],
    "negative": [0.6, 0.5, -0.1],
    "above 1": [0.01, 0.01, 1.05],
    "nan": [0.5, 0.5, NAN],
    "inf": [0.5, 0.5, INF],
}


@pytest.mark.parametrize("block", [False, True])
@pytest.mark.parametrize("name", NO_DISTRIBUTIONS)
def test_nothing_is_drawn_from_what_is_no_distribution(name, block, device):
    """The second row rejects any draft, and bans the token whose entry is wrong. Padding and greedy rows read no q."""
    logits, q = one_hot([0, 3, 0], 600), [[1.0] + [0.0] * 599, [0.0] * 597 + NO_DISTRIBUTIONS[name]]
    got = verify(device, logits, [[0, 597], [0, 598], [0, -1]], seeds=[0] * 3, q=q, block=block)
    assert got == ([[0], [0], [0, 3]], [3, 3, 0])
    assert verify(device, logits, [0, 597], 0.0, q=q, block=block) == ([[0, 3]], [0])


@pytest.mark.parametrize("block", [False, True])
@pytest.mark.parametrize("entry", [-2.0, 1.05, NAN, INF])
def test_a_draft_is_not_accepted_on_what_is_no_probability(entry, block, device):
    assert verify(device, one_hot([0, 0], 2), [0], q=[[entry, 0.0]], block=block) == ([[]], [3])


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_rounded_probabilities_are_a_distribution(dtype, device):
    q = torch.zeros(1, 1, 9001, dtype=dtype).log_softmax(2).exp()
    assert verify(device, one_hot([1, 1], 9001), [0], draft_probs=q) == ([[1]], [0])


_ACCEPTANCE_STREAM = 2


def _run_with_uniforms(call, uniform, streams):
    """The reference, with `uniform(noise, stream, index)` on these streams."""
    right = Noise.uniform
    with mock.patch.object(Noise, "uniform", lambda *at: (uniform if at[1] in streams else right)(*at)):
        return call.run()


def _uniform_of_first_row(call):
    starts, right = call.seq_lens.tolist(), Noise.uniform
    return lambda noise, *at: right(Noise(noise.seed, max(start for start in starts if start <= noise.position)), *at)


def _run_with_residual(call, residual):
    """The reference, recovering from the logits `residual(target's logits, right residual's logits)`."""
    module = inspect.getmodule(reference.verify_drafts)
    right_recover, right_draw = module.recover, Noise.draw

    def recover(x, *others):
        with mock.patch.object(
            Noise, "draw", lambda noise, logits, stream: right_draw(noise, residual(x, logits), stream)
        ):
            return right_recover(x, *others)

    with mock.patch.object(module, "recover", recover):
        return call.run()


def _zero_uniform(call):
    return _run_with_uniforms(call, lambda *at: 0.0, [_ACCEPTANCE_STREAM])


@mutant("verify_drafts", "joint_distribution", in_kernel=_zero_uniform)
def uniform_fixed_at_zero(call):
    """The acceptance uniform is always 0."""
    with mock.patch.object(Sampler, "uniforms", lambda self, *shape: torch.zeros(shape)):
        return Sampler(call).verify()


def _one_uniform(call):
    return _run_with_uniforms(call, _uniform_of_first_row(call), [_ACCEPTANCE_STREAM])


@mutant("verify_drafts", "joint_distribution", in_kernel=_one_uniform)
def one_uniform_for_all_drafts(call):
    """All drafts of a request are tested with one uniform. The first token's distribution stays right."""
    right = Sampler.uniforms
    with mock.patch.object(Sampler, "uniforms", lambda self, batch, _: right(self, batch, 1)):
        return Sampler(call).verify()


def _target_as_residual(call):
    return _run_with_residual(call, lambda target, right: target)


@mutant("verify_drafts", "joint_distribution", in_kernel=_target_as_residual)
def recovery_from_target(call):
    """After a rejection the token is drawn from p, not from the residual."""
    with mock.patch.object(Sampler, "residual", lambda self, p, q: p):
        return Sampler(call).verify()


def _masses_as_logits(call):
    return _run_with_residual(call, lambda target, right: list(map(math.exp, right)))


@mutant("verify_drafts", "joint_distribution", in_kernel=_masses_as_logits)
def residual_through_softmax(call):
    """The residual is normalised by a softmax."""
    with mock.patch.object(Sampler, "residual", lambda self, p, q: (p - q).clamp(min=0).softmax(-1)):
        return Sampler(call).verify()


def _maximum_as_sum(call):
    with mock.patch.object(inspect.getmodule(Noise), "logsumexp", max):
        return call.run()


@mutant("verify_drafts", "joint_distribution", in_kernel=_maximum_as_sum)
def blocks_weighed_by_maximum(call):
    """A block of 256 tokens is chosen by its largest probability, not by its sum."""
    right = Sampler.draw

    def draw(self, weights):
        blocks = [
            each / each.sum(1, True).clamp(min=1e-30) * each.amax(1, True) for each in weights.split(DRAW_BLOCK, 1)
        ]
        return right(self, torch.cat(blocks, 1))

    with mock.patch.object(Sampler, "draw", draw):
        return Sampler(call).verify()


def _unweighed_residual(call):
    module = inspect.getmodule(reference.verify_drafts)
    right_residual, right_recover, last = module.residual, module.recover, []

    def residual(weighed, q):
        last[:] = q
        return right_residual(weighed, q)

    def recover(x, left, noise):
        return right_recover(x, right_residual(softmax(x, 1.0), last), noise)

    with mock.patch.multiple(module, residual=residual, recover=recover):
        return call.run()


@mutant("verify_drafts", "joint_distribution", in_kernel=_unweighed_residual)
def block_recovers_from_plain_residual(call):
    """After a block's accepted drafts the token is drawn from max(p - q, 0), without their weight."""
    with mock.patch.object(Sampler, "weighed", lambda self, p, weights: p):
        return Sampler(call).verify()


def _uniform_of_slot_zero(call):
    right = Noise.uniform
    return _run_with_uniforms(call, lambda noise, stream, _: right(noise, stream, 0), [_ACCEPTANCE_STREAM])


@mutant("verify_drafts", "joint_distribution", in_kernel=_uniform_of_slot_zero)
def block_uniform_keyed_by_position(call):
    """A position is tested with the same uniform in every step, which is right only for rejection sampling."""

    def uniforms(self, batch, num_drafts):
        table = torch.rand(int(call.seeds.max()) + 1, 16, generator=torch.Generator().manual_seed(0))
        return table[call.seeds[:, None], call.seq_lens[:, None] + torch.arange(num_drafts)]

    with mock.patch.object(Sampler, "uniforms", uniforms):
        return Sampler(call).verify()


@mutant("verify_drafts")
def block_ignored(call):
    """Drafts are judged one by one, although a block is asked for."""
    return call.run(block=False)


@mutant("verify_drafts")
def block_reads_past_num_acceptable(call):
    """A block is verified whole, on rows whose masks are not real, and only then cut to `num_acceptable`."""
    if call.num_acceptable is None or not call.block:
        return call.run()
    tokens, counts, status = call.run(num_acceptable=None)
    most = call.num_acceptable.clamp(0, tokens.shape[1]) + 1
    cut = tokens.masked_fill(torch.arange(tokens.shape[1]) >= most[:, None], -1)
    return cut, counts.minimum(most).int(), status * (counts < most)


@mutant("verify_drafts", "joint_distribution")
def banned_draft_replaced(call):
    """A draft that the grammar bans is replaced by -1 instead of being rejected."""
    if call.num_acceptable is None or call.flat_drafts:
        return call.run()
    banned = torch.arange(call.drafts.shape[1]) >= call.num_acceptable[:, None]
    return call.run_host_kernel(drafts=call.drafts.masked_fill(banned, -1))


@mutant("verify_drafts", "joint_distribution")
def sampling_falls_back_to_argmax(call):
    """Every request is decoded greedily."""
    return call.run_host_kernel(temperature=torch.zeros_like(call.temperature))


@mutant("verify_drafts", "draft_logits_equal_probs")
def draft_temperature_forgotten(call):
    """q is the softmax of the raw draft logits."""
    if call.draft_logits is None:
        return call.run()
    return call.run(draft_logits=call.draft_logits.double() * call.temperature[:, None, None])


@mutant("verify_drafts", "scaled_equals_unscaled")
def temperature_applied_twice(call):
    """Logits that are already scaled are divided by the temperature again."""
    return call.run(scaled_logits=False)


@mutant("verify_drafts", "alone_or_in_any_order")
def seeds_from_batch_position(call):
    """One engine-wide counter stands in for the requests' seeds."""
    return call.run(seeds=torch.arange(len(call.seeds)))


@mutant("verify_drafts")
def seeds_truncated_to_int32(call):
    """The high half of each seed is dropped."""
    return call.run(seeds=call.seeds.long() % 2**32)


@mutant("verify_drafts", "row_equals_plain_step")
def noise_shared_by_rows(call):
    """Every row of a step draws the noise of the step's first position."""
    with mock.patch.object(Noise, "uniform", _uniform_of_first_row(call)):
        return call.run()


@mutant("verify_drafts", "known_noise")
def logarithm_inexact_near_one(call):
    """The Gumbel's inner logarithm has a fast logarithm's absolute error of 2e-7."""
    with mock.patch.object(Noise, "gumbel", lambda self, *at: -math.log(2e-7 - math.log(self.uniform(*at)))):
        return call.run()


@mutant("verify_drafts")
def drafts_truncated_to_int32(call):
    """Drafts are truncated to 32 bits."""
    return call.run(drafts=call.drafts.int())


@mutant("verify_drafts")
def last_partial_tile_dropped(call):
    """Tokens after the last full tile of 1024 are never read."""
    vocab = call.logits.shape[1]
    return call.run(logits=call.logits.index_fill(1, torch.arange(vocab // 1024 * 1024 or vocab, vocab), -torch.inf))


@mutant("verify_drafts")
def argmax_takes_last_tie(call):
    """Greedy ties go to the highest id."""
    logits, greedy = call.logits.float().clone(), (call.temperature.float() < 1e-5).tolist()
    slots = range(len(greedy)) if call.param_slots is None else call.param_slots.tolist()
    for slot, start, end in zip(slots, call.cu_rows[:-1], call.cu_rows[1:], strict=True):
        for row in logits[start:end] if slot >= 0 and greedy[slot] else ():
            row[(row == row.max()).nonzero()[:-1]] = -torch.inf
    return call.run(logits=logits)


@mutant("verify_drafts")
def placeholder_becomes_token_zero(call):
    """A -1 draft is clamped to token 0 and verified."""
    return call.run(drafts=call.drafts.clamp(min=0))


@mutant("verify_drafts")
def nan_row_emits_token(call):
    """A row with NaN yields an ordinary token and no flag."""
    return call.run(logits=call.logits.masked_fill(call.logits.isnan(), 0.0))


@mutant("verify_drafts")
def banned_row_emits_token(call):
    """A row that is all -inf yields an ordinary token and no flag."""
    return call.run(logits=call.logits.masked_fill((call.logits == -torch.inf).all(1, keepdim=True), 0.0))


@mutant("verify_drafts", "whole_engine")
def grammar_limit_ignored(call):
    """The walk goes on past `num_acceptable`, into rows with no real mask."""
    return call.run(num_acceptable=None)


@mutant("verify_drafts")
def temperature_lost_in_dtype_copy(call):
    """Temperatures that need converting are expanded into a temporary, so sampling reads zeros."""
    expanded = torch.zeros(len(call.temperature))
    expanded.to(call.temperature.dtype).copy_(call.temperature)
    return call.run(temperature=expanded)
