import torch
from torch import Tensor

from torch_specops.limits import MAX_VOCAB
from torch_specops.ops._call import Output
from torch_specops.ops._checks import Args, Sizes, require_range
from torch_specops.ops._declare import op
from torch_specops.ops._specs import Spec, ints


def _outputs(args: Args, size: Sizes) -> dict[str, Output]:
    require_range("the number of tokens in vocab_offsets", size["T"], 0, MAX_VOCAB)
    return {"bitmask": Output((size["states"], (size["T"] + 31) // 32))}


@op(_outputs, returns="Tensor bitmask", accepting=Spec((torch.bool,), ints("states").dims), stop_ids=ints("ids"))
def automaton_masks(
    transitions: Tensor, accepting: Tensor, vocab_bytes: Tensor, vocab_offsets: Tensor, stop_ids: Tensor
) -> Tensor:
    """The tokens that each state of a grammar's automaton allows. Call it once for each grammar.

    A token is allowed if it has bytes and all of them lead on. A stop id is allowed if the state accepts, whatever
    its bytes.

    Args:
        transitions: [states, 256] each byte's next state; negative if the byte is banned.
        accepting: [states] bool, whether the output may end in a state.
        vocab_bytes: uint8; token t is `vocab_bytes[vocab_offsets[t]:vocab_offsets[t + 1]]`. See `pack_vocab`.
        vocab_offsets: [T+1].
        stop_ids: [ids], each below T. Negative ids are padding.

    Returns:
        [states, ceil(T / 32)] int32, the `bitmask` of `apply_grammar_bitmask_`.

    Example:
        >>> transitions = torch.full((2, 256), -1)  # "a", and then any number of "b"
        >>> transitions[0, ord("a")] = transitions[1, ord("b")] = 1
        >>> vocab = pack_vocab([b"", b"a", b"b", b"ab"])
        >>> bitmask = automaton_masks(transitions, torch.tensor([False, True]), *vocab, torch.tensor([0]))
        >>> [f"{word:04b}" for word in bitmask[:, 0].tolist()]
        ['1010', '0101']
    """
