"""The bytes that each token of a Hugging Face tokenizer adds to a text."""

import re
from typing import Any
from weakref import WeakKeyDictionary

_BYTE_PIECE = re.compile("<0x([0-9A-Fa-f]{2})>")
# Byte-level BPE spells a printable byte as itself, and the others as the characters from U+0100 on.
_PRINTABLE = [*range(0x21, 0x7F), *range(0xA1, 0xAD), *range(0xAE, 0x100)]
_BYTE_OF = {chr(byte): byte for byte in _PRINTABLE} | {
    chr(0x100 + place): byte for place, byte in enumerate(sorted(set(range(0x100)) - set(_PRINTABLE)))
}

_known: WeakKeyDictionary[Any, tuple[object, tuple[bytes, ...]]] = WeakKeyDictionary()


def token_bytes(tokenizer: Any) -> tuple[bytes, ...]:
    """Each id's bytes in the middle of a text. Special tokens and unused ids have none.

    A token may hold only part of a character. The result is remembered until tokens are added.
    """
    version = (len(tokenizer), special_tokens(tokenizer))
    if tokenizer not in _known or _known[tokenizer][0] != version:
        _known[tokenizer] = version, _read(tokenizer)
    return _known[tokenizer][1]


def special_tokens(tokenizer: Any) -> dict[str, int]:
    """The ids of the tokens that decoding skips, by their names."""
    flagged = {token.content: index for index, token in tokenizer.added_tokens_decoder.items() if token.special}
    return dict(zip(tokenizer.all_special_tokens, tokenizer.all_special_ids, strict=True)) | flagged


def _read(tokenizer: Any) -> tuple[bytes, ...]:
    join = tokenizer.convert_tokens_to_string
    byte_level = join(["a", "\u0120", "\u010a", "a"]) == "a \na"
    byte_fallback = join(["<0x41>"]) == "A"
    added, special = set(tokenizer.added_tokens_decoder), set(special_tokens(tokenizer).values())
    anchor = len(join(["a"]))

    def bytes_of(piece: str, index: int) -> bytes:
        if index in special:
            return b""
        if byte_level:
            spelled = index not in added and all(character in _BYTE_OF for character in piece)
            return bytes(map(_BYTE_OF.__getitem__, piece)) if spelled else piece.encode()
        if byte_fallback and (match := _BYTE_PIECE.fullmatch(piece)):
            return bytes.fromhex(match[1])
        # Decoders strip the space that begins a text, so the piece is decoded behind another.
        return str(join(["a", piece]))[anchor:].encode()

    pieces = {index: piece for piece, index in tokenizer.get_vocab().items()}
    return tuple(bytes_of(pieces[index], index) if index in pieces else b"" for index in range(max(pieces) + 1))
