"""Random numbers, and verifiers that change the distribution"""

import inspect
import math
from unittest import mock

import torch

from tests.faults.catalogue import fault
from tests.faults.own_sampler import Sampler
from torch_specops import reference
from torch_specops.limits import DRAW_BLOCK
from torch_specops.reference.batch import softmax
from torch_specops.reference.noise import Noise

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


@fault("verify_drafts", "joint_distribution", in_kernel=_zero_uniform)
def uniform_fixed_at_zero(call):
    """The acceptance uniform is always 0."""
    with mock.patch.object(Sampler, "uniforms", lambda self, *shape: torch.zeros(shape)):
        return Sampler(call).verify()


def _one_uniform(call):
    return _run_with_uniforms(call, _uniform_of_first_row(call), [_ACCEPTANCE_STREAM])


@fault("verify_drafts", "joint_distribution", in_kernel=_one_uniform)
def one_uniform_for_all_drafts(call):
    """All drafts of a request are tested with one uniform. The first token's distribution stays right."""
    right = Sampler.uniforms
    with mock.patch.object(Sampler, "uniforms", lambda self, batch, _: right(self, batch, 1)):
        return Sampler(call).verify()


def _target_as_residual(call):
    return _run_with_residual(call, lambda target, right: target)


@fault("verify_drafts", "joint_distribution", in_kernel=_target_as_residual)
def recovery_from_target(call):
    """After a rejection the token is drawn from p, not from the residual."""
    with mock.patch.object(Sampler, "residual", lambda self, p, q: p):
        return Sampler(call).verify()


def _masses_as_logits(call):
    return _run_with_residual(call, lambda target, right: list(map(math.exp, right)))


@fault("verify_drafts", "joint_distribution", in_kernel=_masses_as_logits)
def residual_through_softmax(call):
    """The residual is normalised by a softmax."""
    with mock.patch.object(Sampler, "residual", lambda self, p, q: (p - q).clamp(min=0).softmax(-1)):
        return Sampler(call).verify()


def _maximum_as_sum(call):
    with mock.patch.object(inspect.getmodule(Noise), "logsumexp", max):
        return call.run()


@fault("verify_drafts", "joint_distribution", in_kernel=_maximum_as_sum)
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


@fault("verify_drafts", "joint_distribution", in_kernel=_unweighed_residual)
def block_recovers_from_plain_residual(call):
    """After a block's accepted drafts the token is drawn from max(p - q, 0), without their weight."""
    with mock.patch.object(Sampler, "weighed", lambda self, p, weights: p):
        return Sampler(call).verify()


def _uniform_of_slot_zero(call):
    right = Noise.uniform
    return _run_with_uniforms(call, lambda noise, stream, _: right(noise, stream, 0), [_ACCEPTANCE_STREAM])


@fault("verify_drafts", "joint_distribution", in_kernel=_uniform_of_slot_zero)
def block_uniform_keyed_by_position(call):
    """A position is tested with the same uniform in every step, which is right only for rejection sampling."""

    def uniforms(self, batch, num_drafts):
        table = torch.rand(int(call.seeds.max()) + 1, 16, generator=torch.Generator().manual_seed(0))
        return table[call.seeds[:, None], call.seq_lens[:, None] + torch.arange(num_drafts)]

    with mock.patch.object(Sampler, "uniforms", uniforms):
        return Sampler(call).verify()


@fault("verify_drafts")
def block_ignored(call):
    """Drafts are judged one by one, although a block is asked for."""
    return call.run(block=False)


@fault("decode_step_")
def block_ignored_by_step(call):
    """The step judges drafts one by one, although a block is asked for."""
    return call.run(block=False)


@fault("verify_drafts")
def block_reads_past_num_acceptable(call):
    """A block is verified whole, on rows whose masks are not real, and only then cut to `num_acceptable`."""
    if call.num_acceptable is None or not call.block:
        return call.run()
    tokens, counts, status = call.run(num_acceptable=None)
    most = call.num_acceptable.clamp(0, tokens.shape[1]) + 1
    cut = tokens.masked_fill(torch.arange(tokens.shape[1]) >= most[:, None], -1)
    return cut, counts.minimum(most).int(), status * (counts < most)


@fault("verify_drafts", "joint_distribution")
def banned_draft_replaced(call):
    """A draft that the grammar bans is replaced by -1 instead of being rejected."""
    if call.num_acceptable is None or call.flat_drafts:
        return call.run()
    banned = torch.arange(call.drafts.shape[1]) >= call.num_acceptable[:, None]
    return call.run_host_kernel(drafts=call.drafts.masked_fill(banned, -1))


@fault("verify_drafts", "joint_distribution")
def sampling_falls_back_to_argmax(call):
    """Every request is decoded greedily."""
    return call.run_host_kernel(temperature=torch.zeros_like(call.temperature))


@fault("verify_drafts", "draft_logits_equal_probs")
def draft_temperature_forgotten(call):
    """q is the softmax of the raw draft logits."""
    if call.draft_logits is None:
        return call.run()
    return call.run(draft_logits=call.draft_logits.double() * call.temperature[:, None, None])


@fault("verify_drafts", "scaled_equals_unscaled")
def temperature_applied_twice(call):
    """Logits that are already scaled are divided by the temperature again."""
    return call.run(scaled_logits=False)


@fault("verify_drafts", "alone_or_in_any_order")
def seeds_from_batch_position(call):
    """One engine-wide counter stands in for the requests' seeds."""
    return call.run(seeds=torch.arange(len(call.seeds)))


@fault("verify_drafts")
def seeds_truncated_to_int32(call):
    """The high half of each seed is dropped."""
    return call.run(seeds=call.seeds.long() % 2**32)


@fault("verify_drafts", "row_equals_plain_step")
def noise_shared_by_rows(call):
    """Every row of a step draws the noise of the step's first position."""
    with mock.patch.object(Noise, "uniform", _uniform_of_first_row(call)):
        return call.run()


@fault("verify_drafts", "known_noise")
def logarithm_inexact_near_one(call):
    """The Gumbel's inner logarithm has a fast logarithm's absolute error of 2e-7."""
    with mock.patch.object(Noise, "gumbel", lambda self, *at: -math.log(2e-7 - math.log(self.uniform(*at)))):
        return call.run()


@fault("sample_drafts")
def children_are_the_likeliest(call):
    """The children are the drafter's top tokens, whatever the target's noise."""
    with mock.patch.object(Noise, "scores", lambda self, x, stream: x):
        return call.run()


@fault("sample_drafts")
def children_raced_at_the_root(call):
    """Every node's children get the noise of the step's first position."""
    return call.run(depths=call.depths.clamp(max=0))


def _with_the_targets_noise(call, **changes):
    """A draft that is to come with its distribution, raced under noise that `verify_drafts` uses too."""
    return call.run_host_kernel(**({"with_distribution": False} | changes if call.with_distribution else {}))


@fault("sample_drafts", "joint_distribution")
def drafted_one_position_late(call):
    """A draft has the noise with which the target draws the token after it."""
    return _with_the_targets_noise(call, seq_lens=call.seq_lens + 1)


@fault("sample_drafts", "joint_distribution")
def drafted_one_position_early(call):
    """A draft has the noise with which the target drew the token before it."""
    return _with_the_targets_noise(call, seq_lens=(call.seq_lens - 1).clamp(min=0))


@fault("sample_drafts", "joint_distribution")
def drafted_at_one_position(call):
    """All drafts of a step have the same noise."""
    return _with_the_targets_noise(call, depths=call.depths.clamp(max=0))


@fault("sample_drafts", "joint_distribution")
def drafter_keyed_by_position(call):
    """The drafter has a seed of its own, but a position that is drafted again gets the noise that it had."""
    return _with_the_targets_noise(call, seeds=~call.seeds)


@fault("sample_drafts", "joint_distribution")
def unlikely_draft_dropped(call):
    """A draft with a chance below a quarter is withheld."""
    children, logprobs = call.run_host_kernel()
    return children.masked_fill(logprobs < math.log(0.25), -1), logprobs
