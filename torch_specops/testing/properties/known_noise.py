"""The noise of `verify_drafts` is Threefry's, to the last few bits."""

import itertools
import math

import torch

from torch_specops.limits import DRAW_BLOCK
from torch_specops.reference.noise import Noise, threefry2x32
from torch_specops.testing.calls import Args
from torch_specops.testing.search import Profile
from torch_specops.testing.subject import Subject, require, require_equal

# Key, counter and output of Threefry-2x32 with 20 rounds: the known-answer vectors of its authors' Random123.
_KNOWN_ANSWERS = (
    ((0x00000000, 0x00000000), (0x00000000, 0x00000000), (0x6B200159, 0x99BA4EFE)),
    ((0xFFFFFFFF, 0xFFFFFFFF), (0xFFFFFFFF, 0xFFFFFFFF), (0x1CB996FC, 0xBB002BE7)),
    ((0x13198A2E, 0x03707344), (0x243F6A88, 0x85A308D3), (0xC4923A9C, 0x483DF7A0)),
)
# Far above the rounding of a score below 20, and far below what a wrong bit or a careless logarithm does.
_MARGIN = 5e-5


def noise_examples(subject: Subject, profile: Profile) -> list[Args]:
    """The known answers' keys and positions, and a position where token 0's uniform is within 1e-4 of 1."""
    near_one = next(at for at in itertools.count() if Noise(profile.seed, at).uniform(1, 0) > 1 - 1e-4)
    places = [(0, 0), (profile.seed, near_one), (-1, 2**31 - 2), (0x0370734413198A2E, 0x243F6A88)]
    return [{"seed": seed, "position": position} for seed, position in places[: profile.examples]]


def known_noise(subject: Subject, example: Args) -> None:
    """Threefry gives its published answers, and the draw between two tokens flips exactly where its noise says."""
    for key, counter, answer in _KNOWN_ANSWERS:
        require(threefry2x32(key, counter) == answer, f"the reference's Threefry is wrong for key {key}")
    noise = Noise(example["seed"], example["position"])
    logits, winners = torch.full((4, DRAW_BLOCK + 1), -math.inf), []
    # Token 0 ties with a token of its own block on stream 1, and the next block on stream 0.
    for row, ((stream, rival), side) in enumerate(itertools.product(((1, 1), (0, DRAW_BLOCK)), (-1, 1))):
        logits[row, 0], logits[row, rival] = 0.0, noise.gumbel(stream, 0) - noise.gumbel(stream, 1) + side * _MARGIN
        winners.append(rival if side > 0 else 0)
    got = subject(
        {
            "logits": logits,
            "cu_rows": torch.arange(5),
            "drafts": torch.full((4, 1), -1),
            "temperature": torch.ones(4),
            "seeds": torch.full((4,), noise.seed),
            "seq_lens": torch.full((4,), noise.position),
        }
    )
    require_equal({"token": got["new_tokens"][:, 0]}, {"token": torch.tensor(winners).int()}, "Threefry's noise")
