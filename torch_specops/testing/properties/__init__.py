"""The list of properties: which ops each holds for, and where its examples come from."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial

import torch

from torch_specops.backends import CPU_BACKEND
from torch_specops.ops._processors import PROCESSORS
from torch_specops.testing import engine
from torch_specops.testing.calls import OPS, Args, parameters_of
from torch_specops.testing.ops import rules_of
from torch_specops.testing.properties import distribution, equivalence, isolation, known_noise
from torch_specops.testing.search import Failure, Profile, failure_on, rounds, search
from torch_specops.testing.strategies import Scale, arguments
from torch_specops.testing.subject import Subject

# Small examples come first, since they find most faults and shrink fastest.
_SCALES = (Scale.TINY, Scale.TILE, Scale.VECTOR, Scale.TINY, Scale.VECTOR)
_FORMS = ("slots", "param_slots", "flat_drafts")
_VERIFY = ("verify_drafts",)
_DRAWS = (*_VERIFY, "sample_drafts")
_WALKS = (*_VERIFY, "verify_tree")


@dataclass(frozen=True)
class Property(ABC):
    """`needs` are the features without which it means nothing."""

    test: Callable[[Subject, Args], None]
    ops: Sequence[str] = OPS
    needs: Sequence[str] = ()

    def applies_to(self, subject: Subject) -> bool:
        exempt = self.test.__name__ in getattr(rules_of(subject.op), "EXEMPT", ())
        return subject.op in self.ops and not exempt and subject.lacks.isdisjoint(self.needs)

    @abstractmethod
    def find_failure(self, subject: Subject, profile: Profile) -> Failure | None:
        """A shrunk example on which the subject fails, if one turns up."""


@dataclass(frozen=True)
class _OnCalls(Property):
    """Holds for every valid call. One that costs several calls gets a share of the examples."""

    share: float = 1 / 5
    scales: Sequence[Scale] = _SCALES
    without: Sequence[str] = ()
    always: Sequence[str] = ()

    def applies_to(self, subject: Subject) -> bool:
        return super().applies_to(subject) and not self._left_out(subject).issuperset(("greedy", "sampling"))

    def find_failure(self, subject: Subject, profile: Profile) -> Failure | None:
        def look(scale: Scale, count: int, index: int) -> Failure | None:
            # The signature with every keyword goes to the second round, which has the tile sizes.
            signature = None if profile.signatures is None else (index - 1) % profile.signatures
            lacks = self._left_out(subject)
            calls = arguments(subject.op, without=lacks, scale=scale, signature=signature, always=self.always)
            seed = f"{subject.op} {self.test.__name__} {profile.seed} {index}"
            return search(calls, partial(self.test, subject), count, seed, profile.shrink_steps)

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
        return subject.lacks.union(self.without, ["sampling"] * own_noise)


class _OnHostCalls(_OnCalls):
    def applies_to(self, subject: Subject) -> bool:
        return super().applies_to(subject) and torch.device(subject.device).type == CPU_BACKEND == "cpu"


class _OnOtherForms(_OnCalls):
    def applies_to(self, subject: Subject) -> bool:
        forms = set(parameters_of(subject.op, keywords=True)).intersection(_FORMS) - subject.lacks
        return super().applies_to(subject) and bool(forms)


@dataclass(frozen=True, kw_only=True)
class _OnList(Property):
    examples: Callable[[Subject, Profile], list[Args]]

    def find_failure(self, subject: Subject, profile: Profile) -> Failure | None:
        failures = (failure_on(partial(self.test, subject), example) for example in self.examples(subject, profile))
        return next(filter(None, failures), None)


class _InEngine(Property):
    def applies_to(self, subject: Subject) -> bool:
        return engine.can_use(subject)

    def find_failure(self, subject: Subject, profile: Profile) -> Failure | None:
        return engine.find_failure([subject], profile)


def whole_engine(subject: Subject, scenario: Args) -> None:
    """In a model of a whole engine, each request gets exactly what token-by-token decoding gives it."""
    engine.run([subject], scenario)


_EDITS_BY_DEPTH = [each.op for each in PROCESSORS if "parents" in parameters_of(each.op, keywords=True)]
_WITH_DRAFT_ROWS = ("apply_grammar_bitmask_", *_EDITS_BY_DEPTH, *_WALKS)
_ALL = (
    _OnCalls(equivalence.equals_reference, share=1, scales=(*_SCALES[:4], Scale.LARGE, *_SCALES[2:], *_SCALES)),
    _OnCalls(isolation.inputs_unchanged),
    # Requests that write one table count in their order.
    _OnCalls(isolation.alone_or_in_any_order, [op for op in OPS if op != "update_draft_table_"], share=1 / 3),
    _OnHostCalls(isolation.any_thread_count, share=1 / 16, scales=(Scale.LARGE, Scale.TILE)),
    _OnCalls(isolation.padding_ignored, needs=("garbage",)),
    _OnCalls(isolation.any_width_or_strides),
    _OnOtherForms(isolation.slots_equal_plain),
    _OnCalls(equivalence.row_equals_plain_step, _WITH_DRAFT_ROWS, share=1 / 2, without=("draft_probs", "draft_logits")),
    _OnCalls(equivalence.chain_as_tree, (*_EDITS_BY_DEPTH, "verify_tree"), needs=("parents",)),
    _OnCalls(equivalence.step_equals_separate_ops, ("decode_step_",), share=1 / 3),
    _OnCalls(equivalence.equals_fp32_copy, ("decode_step_",), needs=("bfloat16",), share=1 / 3),
    _OnCalls(equivalence.any_chunking, ("check_stop",), share=1),
    _OnCalls(equivalence.twice_equals_once, ("spec_info_filter",)),
    _OnCalls(
        equivalence.draft_logits_equal_probs,
        _VERIFY,
        needs=("draft_logits", "draft_probs", "noise"),
        share=2 / 3,
        always=("draft_logits",),
    ),
    _OnCalls(equivalence.scaled_equals_unscaled, _WALKS, needs=("scaled_logits",), without=("scaled_logits",)),
    _OnList(known_noise.known_noise, _VERIFY, ("noise", "sampling", "int64"), examples=known_noise.noise_examples),
    _OnList(distribution.joint_distribution, _DRAWS, ("sampling",), examples=distribution.distribution_examples),
    _InEngine(whole_engine),
)
PROPERTIES = {each.test.__name__: each for each in _ALL}
