"""The files that `generate` reads: prompts, a schema and a grammar."""

import dataclasses
import difflib
import io
import json
import statistics
import sys
from pathlib import Path
from typing import Any, NamedTuple

from torch_specops.decoding import Settings
from torch_specops.decoding._checks import blaming, odd_character
from torch_specops.decoding.prompts import Chat
from torch_specops.decoding.schema import schema_text

FIELDS = [field.name for field in dataclasses.fields(Settings) if field.name not in ("drafts", "compile")]
_CHAT_KEYS = {"chat": "enabled", "system": "system", "chat_template_kwargs": "template_kwargs"}
_KEYS = ["prompt", "messages", "id", *_CHAT_KEYS, *FIELDS]


class Entry(NamedTuple):
    """A prompt, with the settings in which it differs from the flags."""

    name: str
    prompt: Any
    chat: Chat
    keywords: dict[str, Any]
    labels: dict[str, Any]
    """What its JSON result begins with."""


def read_prompts(path: str, chat: Chat) -> list[Entry]:
    text = _decode(sys.stdin.buffer.read(), "stdin") if path == "-" else read_text(Path(path), "the prompts")
    entries = []
    # `splitlines` would also split at the separators that a JSON string may hold. Joined files have a BOM each.
    for number, line in enumerate(io.StringIO(text, newline=None), 1):
        if line := line.removeprefix("\ufeff").rstrip():
            with blaming(f"line {number}"):
                entries.append(_entry(number, line, chat))
    if not entries:
        raise ValueError(f"there are no prompts in {'stdin' if path == '-' else path}")
    return entries


def read_schema(path: Path) -> str:
    text = read_text(path, "the schema")
    with blaming(f"the schema {path}"):
        return schema_text(text)


def read_text(path: Path, what: str) -> str:
    """A file in UTF-8, UTF-16 or UTF-32, with or without a byte order mark."""
    try:
        return _decode(path.read_bytes(), f"{what} {path}")
    except OSError as error:
        raise ValueError(f"cannot read {what} {path}: {error.strerror}") from None


def _decode(data: bytes, name: str) -> str:
    try:
        return data.decode(json.detect_encoding(data))
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        raise ValueError(f"line {line} of {name} is not valid Unicode; save it as UTF-8") from None


def _entry(number: int, line: str, chat: Chat) -> Entry:
    expected = 'each line must be one JSON object, such as {"prompt": "Hello"}'
    try:
        parsed = json.loads(line, object_pairs_hook=_without_repeats)
    except json.JSONDecodeError as error:
        cause = error.msg + odd_character(line[error.pos :])
        raise ValueError(f"not valid JSON at column {error.colno} ({cause}); {expected}") from None
    except RecursionError:
        raise ValueError("it is nested too deep") from None
    if not isinstance(parsed, dict):
        raise ValueError(expected)
    # A table that is saved as JSON Lines has null in its empty cells.
    given = {key: value for key, value in parsed.items() if value is not None}
    for key in given:
        if key not in _KEYS:
            hint = "".join(f'; did you mean "{near}"?' for near in difflib.get_close_matches(key, _KEYS, 1))
            raise ValueError(f"unknown key {json.dumps(key)}{hint}")
    if ("prompt" in given) == ("messages" in given):
        raise ValueError('it must have either "prompt" or "messages"')
    messages = given.get("messages", [])
    if not (isinstance(messages, list) and all(isinstance(message, dict) for message in messages)):
        raise ValueError('"messages" must be a list of objects with "role" and "content"')
    keywords = {key: _whole(value) for key, value in given.items() if key in FIELDS}
    if isinstance(keywords.get("seed"), list):
        raise ValueError("seed must be one integer")
    if isinstance(biases := keywords.get("logit_bias"), dict):
        keywords["logit_bias"] = {int(key) if key.isdecimal() else key: bias for key, bias in biases.items()}
    chat = Chat() if given.get("chat") is False else chat
    chat = dataclasses.replace(chat, **{field: given[key] for key, field in _CHAT_KEYS.items() if key in given})
    labels = {"line": number} | ({"id": given["id"]} if "id" in given else {})
    try:
        json.dumps(labels, allow_nan=False)
    except ValueError:
        raise ValueError('"id" holds NaN or infinity, which is not JSON') from None
    return Entry(f"line {number}", given.get("prompt", given.get("messages")), chat, keywords, labels)


def _whole(value: Any) -> Any:
    """A table's column of integers is saved as floats if it has an empty cell. Large ones have then lost digits."""
    return int(value) if isinstance(value, float) and value.is_integer() and abs(value) < 2**53 else value


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    if len(parsed := dict(pairs)) < len(pairs):
        raise ValueError(f"the key {json.dumps(statistics.mode(key for key, _ in pairs))} is there twice")
    return parsed
