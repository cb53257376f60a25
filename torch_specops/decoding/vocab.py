"""The bytes that each token of a Hugging Face tokenizer adds to a text."""

import re
from collections.abc import Iterable
from functools import cached_property
from typing import Any
from weakref import WeakKeyDictionary

_BYTE_PIECE = re.compile("<0x([0-9A-Fa-f]{2})>")
# Byte-level BPE spells a printable byte as itself, and the others as the characters from U+0100 on.
_PRINTABLE = [*range(0x21, 0x7F), *range(0xA1, 0xAD), *range(0xAE, 0x100)]
_BYTE_OF = {chr(byte): byte for byte in _PRINTABLE} | {
    chr(0x100 + place): byte for place, byte in enumerate(sorted(set(range(0x100)) - set(_PRINTABLE)))
}
# After one of these a word is tokenised as in the middle of a text, where SentencePiece puts no space before it.
_CONTEXTS = ("", "\n", '"', "(", "0")
_SAMPLE = "It's the cat, isn't it?\n  Tokenizers don't (always) agree."

_known: WeakKeyDictionary[Any, tuple[object, tuple[bytes, ...]]] = WeakKeyDictionary()


class Vocab:
    """Goes between a tokenizer's ids and bytes. Without a tokenizer, no token has any."""

    def __init__(self, tokenizer: Any) -> None:
        self.tokenizer = tokenizer
        self.token_bytes = () if tokenizer is None else token_bytes(tokenizer)
        self.special = {} if tokenizer is None else special_tokens(tokenizer)
        self._names = {index: name.encode() for name, index in self.special.items()}

    @cached_property
    def control_ids(self) -> set[int]:
        """The special and other added tokens, except runs of whitespace."""
        added = () if self.tokenizer is None else self.tokenizer.added_tokens_decoder
        return {token for token in {*added, *self._names} if self.spell([token]).strip()}

    def text_of(self, token: int) -> bytes:
        """What the token adds to a text. A model may have more tokens than its tokenizer."""
        return self.token_bytes[token] if token < len(self.token_bytes) else b""

    def spell(self, token_ids: Iterable[int]) -> bytes:
        """The bytes in which stop strings are matched: the text, with the special tokens' names in place."""
        return b"".join(self._names.get(token) or self.text_of(token) for token in token_ids)

    def spelled_bytes(self) -> list[bytes]:
        return [self._names.get(token, piece) for token, piece in enumerate(self.token_bytes)]

    def spellings(self, text: str) -> list[list[int]]:
        """The ways in which the tokenizer writes exactly `text`, at the start of a text and in its middle."""
        wanted, found = text.encode(), []
        for context in _CONTEXTS:
            tokens = self.tokenizer.encode(context + text, add_special_tokens=False, verbose=False)
            start, size = len(tokens), 0
            while start and size < len(wanted):
                start -= 1
                size += len(self.spell([tokens[start]]))
            if self.spell(tokens[start:]) == wanted and tokens[start:] not in found:
                found.append(tokens[start:])
        return found


def token_bytes(tokenizer: Any) -> tuple[bytes, ...]:
    """Each id's bytes in the middle of a text. Special tokens and unused ids have none.

    A token may hold only part of a character. The result is remembered until tokens are added.
    """
    version, table = _known.get(tokenizer, (None, ()))
    if version != (current := (len(tokenizer), special_tokens(tokenizer))):
        _known[tokenizer] = current, (table := _read(tokenizer))
    return table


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
    table = tuple(bytes_of(pieces[index], index) if index in pieces else b"" for index in range(max(pieces) + 1))
    _check_table(tokenizer, table, pieces.keys() - added - special)
    return table


def _check_table(tokenizer: Any, table: tuple[bytes, ...], ordinary: set[int]) -> None:
    """Some decoders look at a token's neighbours, as for `word</w>` or `wo@@`, and no table can stand for them."""
    spread = range(0, len(table), max(len(table) // 200, 1))
    sample = [*tokenizer.encode(_SAMPLE, add_special_tokens=False), *spread]
    sample = [token for token in sample if token in ordinary and table[token].isascii()]
    ours = b"".join(table[token] for token in sample).decode()
    if ours.strip() != tokenizer.decode(sample, clean_up_tokenization_spaces=False).strip():
        raise ValueError(
            f"this {type(tokenizer).__name__} is not supported: what a token adds to its text depends on the tokens "
            "around it. Byte-level BPE and SentencePiece tokenizers work"
        )
