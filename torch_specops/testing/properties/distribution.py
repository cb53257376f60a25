"""`verify_drafts` keeps the target's joint distribution over three tokens.

Tokens fall into three classes, and both models are uniform inside a class and depend on the classes so far. That
leaves 27 outcomes to enumerate, however large the vocabulary.
"""

import itertools

import torch
from torch import Tensor

from torch_specops.testing.calls import Args
from torch_specops.testing.search import Profile
from torch_specops.testing.subject import Subject, require

_LENGTH = 3
_CLASSES = 3
_DRAFTS = 2
_ONE_BLOCK, _THREE_BLOCKS = 7, 515
_CHUNK = 2048
# A right sampler fails one run in ten million; pooling rare outcomes keeps the chi-square tail honest.
_SIGNIFICANCE = 1e-7
_LEAST_EXPECTED = 8


def distribution_examples(subject: Subject, profile: Profile) -> list[Args]:
    forms = [form for form in ("draft_probs", None, "draft_logits") if form not in subject.lacks]
    samples = min(max(2 * profile.examples**2, 40), 80 * profile.examples)
    examples = [
        {"form": form, "vocab": vocab, "samples": samples, "seed": profile.seed}
        for vocab, form in itertools.product((_ONE_BLOCK, _THREE_BLOCKS), forms)
    ]
    return examples[: profile.examples]


def joint_distribution(subject: Subject, example: Args) -> None:
    """Three tokens decoded with two drafts a step follow the target's exact joint distribution, by chi-square."""
    models, samples = _Models(example["vocab"], example["seed"]), example["samples"]
    outcomes = torch.cat(
        [_decode(subject, models, example["form"], ids) for ids in torch.arange(samples).split(_CHUNK)]
    )
    observed, expected = outcomes.bincount(minlength=_CLASSES**_LENGTH).double(), models.joint() * samples
    require(not observed[expected == 0].any(), "a sequence was emitted that the target rules out")
    statistic, cells = _chi_square(observed, expected)
    p_value = torch.special.gammaincc(*torch.tensor([(cells - 1) / 2, statistic / 2], dtype=torch.float64)).item()
    require(
        p_value > _SIGNIFICANCE,
        f"{samples} sequences in {cells} cells have chi-square {statistic:.0f}, which has probability {p_value:.1g}",
    )


class _Models:
    """A context is a prefix of classes, numbered as a heap: class c after context i gives context 3i + c + 1."""

    temperature = 0.7

    def __init__(self, vocab: int, seed: int) -> None:
        self.generator = torch.Generator().manual_seed(seed)
        # Class 0 is one token, class 1 is the last two, and class 2 spreads over every block. The rest never occur.
        self.class_of = torch.where(torch.arange(vocab) % 3 == 0, -1, 2)
        self.class_of[vocab // 2 - 2], self.class_of[-2:] = 0, 1
        contexts = sum(_CLASSES**depth for depth in range(_LENGTH + _DRAFTS))
        masses = torch.rand(2, contexts, _CLASSES, generator=self.generator, dtype=torch.float64) ** 2 + 0.1
        masses[:, 0] = torch.tensor([[0.15, 0.55, 0.3], [0.6, 0.3, 0.1]])
        # After class 1 the target bans class 0, as a grammar would, and the drafter often proposes it.
        masses[:, 2::3] = torch.tensor([[0.0, 0.5, 0.5], [0.4, 0.5, 0.1]])[:, None]
        self.target, drafter = masses / masses.sum(-1, keepdim=True)
        members = (self.class_of == torch.arange(_CLASSES)[:, None]).double()
        self.p, self.q = (mass @ (members / members.sum(1, keepdim=True)) for mass in (self.target, drafter))

    def after(self, contexts: Tensor, tokens: Tensor) -> Tensor:
        return contexts * _CLASSES + self.class_of[tokens] + 1

    def logits(self, probabilities: Tensor) -> Tensor:
        return (probabilities.log() * self.temperature + 5).float()

    def joint(self) -> Tensor:
        joint, first = torch.ones(1, dtype=torch.float64), 0
        for _ in range(_LENGTH):
            joint, first = (joint[:, None] * self.target[first : first + len(joint)]).flatten(), first + len(joint)
        return joint


def _decode(subject: Subject, models: _Models, form: str | None, ids: Tensor) -> Tensor:
    """Decode these requests for three tokens, and return the number of each one's outcome."""
    contexts, lengths = torch.zeros_like(ids), torch.zeros_like(ids)
    while len(running := (lengths < _LENGTH).nonzero()[:, 0]):
        # Neighbouring seeds and neighbouring positions are where weak noise correlates.
        seeds, positions = ids[running] // 2, ids[running] % 2 * (_LENGTH + _DRAFTS) + lengths[running]
        results = subject(_step(subject, models, form, contexts[running], seeds, positions))
        require((results["num_new"] > 0).all() and not results["status"].any(), "a valid row emitted nothing")
        for j, tokens in enumerate(results["new_tokens"].long().T):
            emits = (j < results["num_new"]) & (lengths[running] < _LENGTH)
            tokens, requests = tokens[emits], running[emits]
            possible = torch.isin(tokens, (models.class_of >= 0).nonzero())
            require(possible.all(), f"tokens {tokens[~possible][:3].tolist()} were emitted, which have probability 0")
            contexts[requests] = models.after(contexts[requests], tokens)
            lengths[requests] += 1
    return contexts - sum(_CLASSES**depth for depth in range(_LENGTH))


def _step(subject: Subject, models: _Models, form: str | None, start: Tensor, seeds: Tensor, positions: Tensor) -> Args:
    contexts, drafted, cumulative = [start], [], models.q.cumsum(1)
    for _ in range(_DRAFTS):
        uniforms = torch.rand(len(start), 1, generator=models.generator, dtype=torch.float64)
        drafted.append(torch.searchsorted(cumulative[contexts[-1]], uniforms)[:, 0])
        contexts.append(models.after(contexts[-1], drafted[-1]))
    by_row, drafts = torch.stack(contexts, 1), torch.stack(drafted, 1)
    ints = {
        "cu_rows": torch.arange(len(start) + 1) * (_DRAFTS + 1),
        "drafts": drafts,
        "seeds": seeds,
        "seq_lens": positions,
    }
    if "num_acceptable" not in subject.lacks:
        ints["num_acceptable"] = (models.p[by_row[:, :-1], drafts] > 0).cumprod(1).sum(1)
    args = {name: value.int() if "int64" in subject.lacks else value for name, value in ints.items()}
    args["logits"] = models.logits(models.p)[by_row.flatten()]
    args["temperature"] = torch.full((len(start),), models.temperature)
    if form:
        args[form] = (models.q.float() if form == "draft_probs" else models.logits(models.q))[by_row[:, :-1]]
    return args


def _chi_square(observed: Tensor, expected: Tensor) -> tuple[float, int]:
    """Pearson's statistic and the number of cells, after pooling neighbours until each cell expects enough."""
    cells = [[0.0, 0.0]]
    for seen, wanted in zip(observed.tolist(), expected.tolist(), strict=True):
        if cells[-1][1] >= _LEAST_EXPECTED:
            cells.append([0.0, 0.0])
        cells[-1] = [cells[-1][0] + seen, cells[-1][1] + wanted]
    if cells[-1][1] < _LEAST_EXPECTED:
        cells[-2:] = [[first + second for first, second in zip(*cells[-2:], strict=True)]]
    return sum((seen - wanted) ** 2 / wanted for seen, wanted in cells), len(cells)
