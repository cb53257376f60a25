"""The list of properties: which ops each holds for, and where its examples come from."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial

import torch

from torch_specops.backends import CPU_BACKEND
from torch_specops.ops._processors import PROCESSORS
from torch_specops.testing import engine
from torch_specops.testing.calls import OPS, Args, batch_size, parameters_of, plain_form
from torch_specops.testing.ops import rules_of
from torch_specops.testing.properties import distribution, equivalence, isolation, known_noise
from torch_specops.testing.search import Failure, Profile, failure_on, rounds, search
from torch_specops.testing.strategies import Scale, arguments
from torch_specops.testing.subject import Subject

# Small examples come first, since they find most faults and shrink fastest.
_SCALES = (Scale.TINY, Scale.TILE, Scale.VECTOR, Scale.TINY, Scale.VECTOR)
_DISTRIBUTIONS = ("draft_logits", "draft_probs")
_VERIFY = ("verify_drafts",)
_DRAWS = (*_VERIFY, "sample_drafts")
_WALKS = (*_VERIFY, "verify_tree")


@dataclass(frozen=True)
class Property:
    """Holds for every valid call. One that costs several calls gets a share of the examples."""

    test: Callable[[Subject, Args], None]
    ops: Sequence[str] = OPS
    needs: Sequence[str] = ()
    """The features without which it means nothing."""
    only_if: Callable[[Subject], bool] = lambda subject: True
    plain: bool = False
    """The test gets the call's plain form, if that has a request."""
    share: float = 1 / 5
    scales: Sequence[Scale] = _SCALES
    without: Sequence[str] = ()
    always: Sequence[str] = ()

    def applies_to(self, subject: Subject) -> bool:
        exempt = self.test.__name__ in getattr(rules_of(subject.op), "EXEMPT", ())
        lacks = not subject.lacks.isdisjoint(self.needs) or self._left_out(subject).issuperset(("greedy", "sampling"))
        return subject.op in self.ops and not exempt and not lacks and self.only_if(subject)

    def run(self, subject: Subject, example: Args) -> None:
        if not self.plain or batch_size(example := plain_form(subject.op, example)):
            self.test(subject, example)

    def find_failure(self, subject: Subject, profile: Profile) -> Failure | None:
        """A shrunk example on which the subject fails, if one turns up."""

        def look(scale: Scale, count: int, index: int) -> Failure | None:
            # The signature with every keyword goes to the second round, which has the tile sizes.
            signature = None if profile.signatures is None else (index - 1) % profile.signatures
            lacks = self._left_out(subject)
            calls = arguments(subject.op, without=lacks, scale=scale, signature=signature, always=self.always)
            seed = f"{subject.op} {self.test.__name__} {profile.seed} {index}"
            return search(calls, partial(self.run, subject), count, seed, profile.shrink_steps)

        for index, (scale, count) in enumerate(rounds(max(round(profile.examples * self.share), 1), self.scales)):
            if failure := look(scale, count, index):
                # New sizes bring new values, so shrinking seldom leaves a scale. Look on the smaller ones afresh.
                retries = [(each, profile.shrink_steps // 2**step) for step, each in enumerate(Scale)]
                smaller = (look(*retry, index) for retry in retries[: list(Scale).index(scale)])
                return next(filter(None, smaller), failure)
        return None

    def _left_out(self, subject: Subject) -> frozenset[str]:
        """Draws from another generator can be compared with nothing but their distribution."""
        own_noise = "seeds" in parameters_of(subject.op, keywords=False) and "noise" in subject.lacks
        return subject.lacks.union(self.without, ["sampling"] * (own_noise and "sampling" not in self.needs))


@dataclass(frozen=True, kw_only=True)
class _OnList(Property):
    examples: Callable[[Subject, Profile], list[Args]]

    def find_failure(self, subject: Subject, profile: Profile) -> Failure | None:
        failures = (failure_on(partial(self.test, subject), example) for example in self.examples(subject, profile))
        return next(filter(None, failures), None)


class _InEngine(Property):
    def find_failure(self, subject: Subject, profile: Profile) -> Failure | None:
        return engine.find_failure([subject], profile)


def _runs_on_host(subject: Subject) -> bool:
    return torch.device(subject.device).type == CPU_BACKEND == "cpu"


def _has_other_forms(subject: Subject) -> bool:
    return bool({"slots", "param_slots", "flat_drafts"}.intersection(parameters_of(subject.op)) - subject.lacks)


def whole_engine(subject: Subject, scenario: Args) -> None:
    """In a model of a whole engine, each request gets exactly what token-by-token decoding gives it."""
    engine.run([subject], scenario)


_EDITS_BY_DEPTH = [each.op for each in PROCESSORS if "parents" in parameters_of(each.op, keywords=True)]
_WITH_DRAFT_ROWS = ("apply_grammar_bitmask_", *_EDITS_BY_DEPTH, *_WALKS)
_ALL = (
    Property(equivalence.equals_reference, share=1, scales=(*_SCALES[:4], Scale.LARGE, *_SCALES[2:], *_SCALES)),
    Property(isolation.inputs_unchanged),
    # Requests that write one table count in their order.
    Property(isolation.alone_or_in_any_order, [op for op in OPS if op != "update_draft_table_"], share=1 / 3),
    Property(isolation.any_thread_count, only_if=_runs_on_host, share=1 / 16, scales=(Scale.LARGE, Scale.TILE)),
    Property(isolation.padding_ignored, needs=("garbage",)),
    Property(isolation.any_width_or_strides),
    Property(isolation.slots_equal_plain, only_if=_has_other_forms),
    Property(equivalence.row_equals_plain_step, _WITH_DRAFT_ROWS, plain=True, share=1 / 2, without=_DISTRIBUTIONS),
    Property(equivalence.chain_as_tree, (*_EDITS_BY_DEPTH, "verify_tree"), ["parents"], plain=True),
    Property(equivalence.step_equals_separate_ops, ["decode_step_"], plain=True, share=1 / 3),
    Property(equivalence.equals_fp32_copy, ["decode_step_"], ["bfloat16"], share=1 / 3),
    Property(equivalence.any_chunking, ["check_stop"], plain=True, share=1),
    Property(equivalence.twice_equals_once, ["spec_info_filter"]),
    Property(
        equivalence.draft_logits_equal_probs,
        _VERIFY,
        (*_DISTRIBUTIONS, "noise"),
        plain=True,
        share=2 / 3,
        always=["draft_logits"],
    ),
    Property(equivalence.scaled_equals_unscaled, _WALKS, ["scaled_logits"], plain=True, without=["scaled_logits"]),
    _OnList(known_noise.known_noise, _VERIFY, ("noise", "sampling", "int64"), examples=known_noise.noise_examples),
    _OnList(distribution.joint_distribution, _DRAWS, ("sampling",), examples=distribution.distribution_examples),
    _InEngine(whole_engine, only_if=engine.can_use),
)
PROPERTIES = {each.test.__name__: each for each in _ALL}
