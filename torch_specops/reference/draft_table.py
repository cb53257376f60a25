"""The draft table: for each kind of context, entries that are found by a hash of the context's tokens.

An entry is a key that names its context and salt, then up to 15 words `weight << 20 | token` in falling order, then
zeros. A weight is a probability in 2047ths. All of it is integers, so that every backend keeps the very same table.
"""

from collections.abc import Sequence

from torch import Tensor

from torch_specops.reference.noise import threefry2x32

# How far back each kind's tokens lie. The last kind still answers after a token that was never seen.
CONTEXTS = ((1, 2, 3), (1, 2), (1,), (2,))
TOKEN_BITS = 20
CERTAIN = 2047
_WORD = 2**32 - 1


def entry_of(table: Tensor, kind: int, text: Sequence[int], salt: int) -> tuple[Tensor, int]:
    """The place of the text's context, and the key that marks an entry there as this context's and salt's."""
    key = 0x7F4A7C15
    for back in CONTEXTS[kind]:
        key = (key ^ (text[-back] if back <= len(text) else -1)) * 0x9E3779B1 & _WORD
        key ^= key >> 15
    spot = key
    if salt:
        # The salt keys a cipher, since tokens could cancel one that was mixed in as they are. Key and place come from
        # separate blocks, so that another salt's entry in the same place still has 32 bits to match.
        key, spot = (threefry2x32((salt & _WORD, salt >> 32 & _WORD), (block, key))[0] for block in (0, 1))
    return table[kind, spot * table.shape[1] >> 32], key - (key >> 31 << 32)


def weights_in(entry: Tensor, key: int) -> dict[int, int] | None:
    """None if the entry is another context's."""
    held, *words = entry.tolist()
    return {word % 2**TOKEN_BITS: word >> TOKEN_BITS for word in words if word} if held == key else None


def store_weights(entry: Tensor, key: int, weights: dict[int, int]) -> None:
    words = sorted((weight << TOKEN_BITS | token for token, weight in weights.items() if weight), reverse=True)
    entry.copy_(entry.new_tensor([key, *words, *[0] * len(entry)][: len(entry)]))
