import torch

from tests.mutants.declare import mutant
from tests.ops.calls import AUTOMATON, BIG, call, transitions_of
from torch_specops import pack_vocab

VALID = {**AUTOMATON, "accepting": [False, True], "stop_ids": [0, -1]}
LAUNCHES = {"gpu": 1, "npu": 1}
WRONG = [
    ("transitions", [[2] * 256] * 2),
    ("transitions", [[BIG] * 256] * 2),
    ("stop_ids", [0, 4]),
    ("stop_ids", [BIG]),
]
WRONG_IN_64_BITS = [("transitions", [[2**32] * 256] * 2), ("stop_ids", [2**32])]


def test_a_token_needs_bytes_that_all_lead_on_and_a_stop_id_an_accepting_state(device):
    transitions = transitions_of({b"a": 1}, {b"b": 1, b"\xff": 2}, {})
    vocab = pack_vocab([b"", b"a", b"ab\xff", b"ab\xffb", b"b", b"b", b"", *[b"c"] * 24, b"bb", b"\xff"])._asdict()
    args = {"transitions": transitions, "accepting": [False, False, True], "stop_ids": [5, -1, 6], **vocab}
    assert call("automaton_masks", device, **args) == [[0b110, 0], [0b10000 - 2**31, 1], [0b1100000, 0]]


@mutant("automaton_masks")
def token_judged_by_first_byte(call):
    """The rest of a token is never read."""
    pieces = [call.vocab_bytes[begin:end][:1] for begin, end in call.vocab_offsets.unfold(0, 2, 1).tolist()]
    return call.run(**pack_vocab([bytes(piece.tolist()) for piece in pieces])._asdict())


@mutant("automaton_masks")
def stop_id_spells_text(call):
    """A stop id is also allowed where its bytes are, so an output can end inside a string."""
    return call.run() | call.run(stop_ids=call.stop_ids[:0])


@mutant("automaton_masks")
def bytes_taken_as_signed(call):
    """Bytes from 128 on, as in any text but ASCII, are banned."""
    return call.run(transitions=call.transitions.where(torch.arange(256) < 128, -1))
