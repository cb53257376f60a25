"""Names the keyword that a caller meant."""

import difflib
import functools
import inspect
from collections.abc import Collection, Iterable
from typing import Any

# Other libraries' names for ours, where the spelling does not give it away.
_ALIASES = {"num_return_sequences": "n", "do_sample": "temperature", "eos_token_id": "stop_ids", "grammar": "ebnf"}
_ALIASES |= {"max_length": "max_tokens", "response_format": "json_schema", "assistant_model": "drafts"}
_ALIASES |= {"max_completion_tokens": "max_tokens", "json": "json_schema", "stop_strings": "stop"}
_ALIASES |= {"num_samples": "n", "temp": "temperature", "enable_thinking": "chat_template_kwargs"}


def refuse_unknown(given: Iterable[str], known: Collection[str]) -> None:
    for name in (name for name in given if name not in known):
        (nearest,) = difflib.get_close_matches(name.lower().removeprefix("guided_"), [*known, *_ALIASES], n=1, cutoff=0)
        raise TypeError(f"unknown keyword {name!r}; the nearest is {_ALIASES.get(nearest, nearest)!r}")


def check_keywords_of(cls: Any) -> None:
    """Make a dataclass's constructor do so too."""
    known, init = inspect.signature(cls).parameters, cls.__init__

    @functools.wraps(init)
    def checked(*args: Any, **keywords: Any) -> None:
        refuse_unknown(keywords, known)
        init(*args, **keywords)

    cls.__init__ = checked
