from tests.mutants.declare import mutant
from tests.ops.calls import HISTORY, NEW, call

VALID = {**HISTORY, **NEW}
LAUNCHES = {"gpu": 1, "npu": 1}
WRONG = [("slots", [1, 1]), ("lengths", [5, 3])]
WRONG_IN_64_BITS = [("new_tokens", [[3, 1], [2**32 + 2, 1]]), ("lengths", [2**32 + 3, 3])]


def test_padding_request_overwrites_no_live_slot(device):
    args = {"new_tokens": [[5], [6], [7], [8]], "num_new": [1] * 4, "slots": [0, 1, 2, -1]}
    assert call("append_tokens_", device, tokens=[[0, 0]] * 3, lengths=[0] * 3, **args) == [
        [[5, 0], [6, 0], [7, 0]],
        [1, 1, 1],
    ]


@mutant("append_tokens_")
def padding_request_writes(call):
    """A padding request writes a token into the last slot."""
    call.run()
    if call.slots is not None and (call.slots < 0).any() and call.new_tokens.numel():
        call.tokens[-1, 0] = call.new_tokens[call.slots < 0][0, 0].int()


@mutant("append_tokens_", "any_width_or_strides")
def write_lost_in_dtype_copy(call):
    """int32 lengths are converted to int64, and the copy is advanced."""
    call.run(lengths=call.lengths.long())
