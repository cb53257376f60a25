"""`verify_drafts` and `sample_drafts` keep the target's joint distribution over three tokens, in up to three steps.

Tokens fall into three classes, and both models are uniform inside a class and depend on the classes so far. That
leaves 27 outcomes to enumerate, however large the vocabulary.
"""

import itertools

import torch
from torch import Tensor

from torch_specops import reference
from torch_specops.backends import CPU_BACKEND
from torch_specops.testing.calls import Args
from torch_specops.testing.search import Profile
from torch_specops.testing.subject import Results, Subject, map_tensors, require

_LENGTH = 3
_CLASSES = 3
_DRAFTS = 2
_ONE_BLOCK, _THREE_BLOCKS = 7, 515
_CHUNK = 2048
# A right sampler fails one run in ten million; pooling rare outcomes keeps the chi-square tail honest.
_SIGNIFICANCE = 1e-7
_LEAST_EXPECTED = 8


def distribution_examples(subject: Subject, profile: Profile) -> list[Args]:
    """With `remembers`, the drafter favours the class that it last drafted for a position and had to discard."""
    ways: list[Args]
    if subject.op == "sample_drafts" and "with_distribution" in subject.lacks:
        ways = [{"form": None, "vocab": _THREE_BLOCKS}]
    elif subject.op == "sample_drafts":
        ways = [
            {"form": "draft_logits", "vocab": _ONE_BLOCK, "remembers": True},
            {"form": "draft_logits", "vocab": _THREE_BLOCKS, "block": True},
        ]
    else:
        forms = [form for form in ("draft_probs", None, "draft_logits") if form not in subject.lacks]
        ways = [{"form": form, "vocab": vocab} for vocab, form in itertools.product((_ONE_BLOCK, _THREE_BLOCKS), forms)]
        if "block" not in subject.lacks:
            ways += [{"form": form, "vocab": _ONE_BLOCK, "block": True} for form in forms if form][:1]
    samples = min(max(2 * profile.examples**2, 40), 80 * profile.examples)
    return [way | {"samples": samples, "seed": profile.seed} for way in ways[: profile.examples]]


def joint_distribution(subject: Subject, example: Args) -> None:
    """Three tokens decoded with two drafts a step follow the target's exact joint distribution, by chi-square."""
    models, samples = _Models(example["vocab"], example["seed"], example.get("block", False)), example["samples"]
    outcomes = torch.cat([_decode(subject, models, example, ids) for ids in torch.arange(samples).split(_CHUNK)])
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

    def __init__(self, vocab: int, seed: int, block: bool) -> None:
        self.generator = torch.Generator().manual_seed(seed)
        # Class 0 is one token, class 1 is the last two, and class 2 spreads over every block. The rest never occur.
        self.class_of = torch.where(torch.arange(vocab) % 3 == 0, -1, 2)
        self.class_of[vocab // 2 - 2], self.class_of[-2:] = 0, 1
        contexts = sum(_CLASSES**depth for depth in range(_LENGTH + _DRAFTS))
        masses = torch.rand(2, contexts, _CLASSES, generator=self.generator, dtype=torch.float64) ** 2 + 0.1
        masses[:, 0] = torch.tensor([[0.15, 0.55, 0.3], [0.6, 0.3, 0.1]])
        # After class 1 the target bans class 0, as a grammar would, and the drafter often proposes it.
        masses[:, 2::3] = torch.tensor([[0.0, 0.5, 0.5], [0.4, 0.5, 0.1]])[:, None]
        if block:
            # The first draft mostly halves the weight, and the second decides whether that is made up for.
            masses[:, 0] = torch.tensor([[0.45, 0.3, 0.25], [0.85, 0.05, 0.1]])
            masses[:, 1:4] = torch.tensor([[0.25, 0.4, 0.35], [0.7, 0.28, 0.02]])[:, None]
            # The third is mostly banned, so that the second's fate in a later step hangs on its own uniform.
            masses[:, 4:13] = torch.tensor([[0.0, 0.5, 0.5], [0.8, 0.1, 0.1]])[:, None]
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


def _decode(subject: Subject, models: _Models, example: Args, ids: Tensor) -> Tensor:
    """Decode these requests for three tokens, and return the number of each one's outcome."""
    contexts, lengths, discarded = torch.zeros_like(ids), torch.zeros_like(ids), torch.full_like(ids, _CLASSES)
    while len(running := (lengths < _LENGTH).nonzero()[:, 0]):
        # Neighbouring seeds and neighbouring positions are where weak noise correlates.
        seeds, positions = ids[running] // 2, ids[running] % 2 * (_LENGTH + _DRAFTS) + lengths[running]
        requests = {
            "temperature": torch.full((len(running),), models.temperature),
            "seeds": seeds,
            "seq_lens": positions,
        }
        step = _step(subject, models, example, contexts[running], discarded[running], requests)
        results = _run(subject, "verify_drafts", step)
        require((results["num_new"] > 0).all() and not results["status"].any(), "a valid row emitted nothing")
        if example.get("remembers"):
            discarded[running] = models.class_of[step["drafts"][:, 1]].where(results["num_new"] == 1, _CLASSES)
        for j, tokens in enumerate(results["new_tokens"].long().T):
            emits = (j < results["num_new"]) & (lengths[running] < _LENGTH)
            tokens, own = tokens[emits], running[emits]
            possible = torch.isin(tokens, (models.class_of >= 0).nonzero())
            require(possible.all(), f"tokens {tokens[~possible][:3].tolist()} were emitted, which have probability 0")
            contexts[own] = models.after(contexts[own], tokens)
            lengths[own] += 1
    return contexts - sum(_CLASSES**depth for depth in range(_LENGTH))


def _run(subject: Subject, op: str, args: Args) -> Results:
    """The op that is not under test is the host's own."""
    if op != subject.op:
        return Subject(op, getattr(torch.ops.specops if CPU_BACKEND == "cpu" else reference, op))(args)
    narrowed = "int64" in subject.lacks
    return subject(map_tensors(args, lambda each: each.int() if narrowed and each.dtype == torch.int64 else each))


def _draft(subject: Subject, models: _Models, q: Tensor, depth: int, requests: Args) -> Tensor:
    if subject.op != "sample_drafts":
        uniforms = torch.rand(len(q), 1, generator=models.generator, dtype=torch.float64)
        return torch.searchsorted(q.cumsum(1), uniforms)[:, 0]
    nodes = {"logits": models.logits(q), "cu_rows": torch.arange(len(q) + 1), "depths": torch.full((len(q),), depth)}
    options = {} if "with_distribution" in subject.lacks else {"with_distribution": True}
    return _run(subject, "sample_drafts", nodes | requests | options)["children"][:, 0].long()


def _step(subject: Subject, models: _Models, example: Args, start: Tensor, discarded: Tensor, requests: Args) -> Args:
    """The call of `verify_drafts`."""
    contexts, drafted, proposals = [start], [], []
    for depth in range(_DRAFTS):
        q = models.q[contexts[-1]]
        if depth == 0 and example.get("remembers"):
            q = torch.nn.functional.normalize(q.where(models.class_of != discarded[:, None], 3 * q), p=1)
        proposals.append(q)
        drafted.append(_draft(subject, models, q, depth, requests))
        contexts.append(models.after(contexts[-1], drafted[-1]))
    by_row, drafts = torch.stack(contexts, 1), torch.stack(drafted, 1)
    args = requests | {"cu_rows": torch.arange(len(start) + 1) * (_DRAFTS + 1), "drafts": drafts}
    args["logits"] = models.logits(models.p)[by_row.flatten()]
    if "num_acceptable" not in subject.lacks:
        args["num_acceptable"] = (models.p[by_row[:, :-1], drafts] > 0).cumprod(1).sum(1)
    if form := example["form"]:
        args[form] = (torch.Tensor.float if form == "draft_probs" else models.logits)(torch.stack(proposals, 1))
    if example.get("block"):
        args["block"] = True
        # A chain may end after a draft for that draft's value: by padding, or as a grammar ends it.
        ends, by_padding = models.class_of[drafts[:, 0]] == 2, requests["seeds"] % 2 == 0
        if "negative_drafts" not in subject.lacks:
            drafts[ends & by_padding, 1] = -1
        if "num_acceptable" in args:
            args["num_acceptable"][ends & ~by_padding] = 0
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
