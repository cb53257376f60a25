"""A prompt, as text, token ids or chat messages, turned into token ids."""

import itertools
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from torch_specops.decoding._checks import as_list, require_text

Message = Mapping[str, Any]
Prompts = Iterable[str | Sequence[int] | Sequence[Message]] | Mapping[str, Any]


@dataclass(frozen=True)
class Chat:
    """How prompts go into the chat template. Messages always do; a text does if any of these is set."""

    enabled: bool = False
    system: str | None = None
    template_kwargs: Mapping[str, Any] | None = None

    def __post_init__(self) -> None:
        if self.enabled not in (True, False, None):
            raise TypeError(f"chat must be True or False, got {self.enabled!r}")
        if self.system is not None:
            require_text("system", self.system)
        if not isinstance(self.template_kwargs, Mapping | None):
            raise TypeError(f"chat_template_kwargs must be a mapping, got {type(self.template_kwargs).__name__}")


def numbered(count: int) -> list[str]:
    """What errors call the prompts of a list."""
    return [f"prompt {number}" for number in range(1, count + 1)]


def unpadded(encoding: Mapping[str, Any]) -> list[list[int]]:
    """The prompts in a tokenizer's output, for a batch or for one text."""
    if encoding.keys() - {"token_type_ids"} != {"input_ids", "attention_mask"}:
        raise TypeError(f"prompts must be a list, or input_ids with their attention_mask, got {list(encoding)}")
    rows, masks = (as_list(name, encoding[name]) for name in ("input_ids", "attention_mask"))
    if rows and isinstance(rows[0], int):
        rows, masks = [rows], [masks]
    rows, masks = ([as_list("each row of the tokenizer's output", row) for row in own] for own in (rows, masks))
    if list(map(len, masks)) != list(map(len, rows)) or any(flag not in (0, 1) for mask in masks for flag in mask):
        raise ValueError("attention_mask must have a 0 or a 1 for each of input_ids")
    return [list(itertools.compress(row, mask)) for row, mask in zip(rows, masks, strict=True)]


def refuse_padding(rows: Mapping[str, Sequence[int]], pad: int | None, markers: Collection[int | None]) -> None:
    """Raise for named rows of ids that came with no mask and may be padded.

    One pad id at an end is real if the rows are uneven, or if all have it and it is a marker of a text's start or end.
    """
    even = len(set(map(len, rows.values()))) == 1
    for end, step in (("begins", 1), ("ends", -1)):
        runs = {name: len(list(itertools.takewhile(lambda own: own == pad, row[::step]))) for name, row in rows.items()}
        real = not even or (pad in markers and all(runs.values()))
        for name in (name for name, run in runs.items() if run > real):
            raise ValueError(f"{name} {end} with the pad id {pad}: pass input_ids together with their attention_mask")


def checked(prompt: Any, name: str, chat: Chat) -> str | list[Any]:
    """A text to continue, token ids, or a whole conversation. No tokenizer is needed to say so."""
    as_turn = chat.enabled or chat.system is not None or chat.template_kwargs is not None
    if isinstance(prompt, str):
        require_text(name, prompt)
    elif isinstance(prompt, int | Mapping):
        kind = "token id" if isinstance(prompt, int) else "message or other mapping"
        raise TypeError(f"{name} must be a text, a list of token ids or a list of messages, got a single {kind}")
    else:
        prompt = as_list(name, prompt)
    if not prompt:
        raise ValueError(f"{name} is empty")
    if isinstance(prompt, str):
        if not as_turn:
            return prompt
        prompt = [{"role": "user", "content": prompt}]
    elif not isinstance(prompt[0], Mapping):
        if as_turn:
            raise TypeError(f"chat needs text or messages, but {name} is a list of {type(prompt[0]).__name__}")
        return list(prompt)
    for number, message in enumerate(prompt, 1):
        _check_message(message, f"message {number} of {name}")
    if chat.system is not None and prompt[0]["role"] != "system":
        return [{"role": "system", "content": chat.system}, *prompt]
    return list(prompt)


def encode(tokenizer: Any, prompt: Any, name: str, chat: Chat) -> list[int]:
    """`prompt` is from `checked`."""
    if isinstance(prompt, str):
        return list(tokenizer.encode(prompt, verbose=False))
    if not isinstance(prompt[0], Mapping):
        return list(prompt)
    text = _render(tokenizer, prompt, name, chat.template_kwargs or {})
    return list(tokenizer.encode(text, add_special_tokens=False, verbose=False))


def _check_message(message: Any, name: str) -> None:
    # A template prints a missing field as nothing, and any other value as its `repr`.
    if not isinstance(message, Mapping) or not isinstance(message.get("role"), str):
        raise TypeError(f'{name} must be a mapping with a "role"')
    if not isinstance(message.get("content"), str | list) and not message.get("tool_calls"):
        raise TypeError(f'{name} must have a text as its "content"')


def _render(tokenizer: Any, messages: list[Message], name: str, keywords: Mapping[str, Any]) -> str:
    if not (tokenizer.chat_template or "chat_template" in keywords):
        raise ValueError(f"chat needs a chat template for {name}, and this model's tokenizer has none")
    options = {"add_generation_prompt": not keywords.get("continue_final_message"), **keywords, "tokenize": False}
    try:
        text = tokenizer.apply_chat_template(messages, **options)
    except Exception as error:  # A template is a program, and raises what it likes.
        raise ValueError(f"the chat template refuses {name}: {error}") from None
    require_text(name, text)
    if any(isinstance(parts := message.get("content"), list) and parts and str(parts) in text for message in messages):
        raise ValueError(f'this chat template cannot take a list of parts: give {name} a text as each "content"')
    return str(text)
