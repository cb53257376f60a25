"""What an output may spell: a JSON schema, a regex, a choice or an EBNF grammar, compiled for a vocabulary."""

import contextlib
import functools
import json
import re
from collections.abc import Iterator, Sequence
from typing import Any

from torch_specops.decoding._checks import odd_character
from torch_specops.decoding.lark import SchemaRules, one_of
from torch_specops.decoding.matcher import Matcher
from torch_specops.decoding.patterns import translated
from torch_specops.decoding.schema import MAX_VALUES, Schema, SchemaSource, schema_text, validator

KINDS = {"json_schema": "JSON schema", "regex": "regex", "choice": "choice", "ebnf": "EBNF grammar"}
MAX_SOURCE_BYTES = 2**20
MAX_RULES = 10_000


class Language:
    """The outputs that a grammar admits, each ending with a stop id. Tokens that have no bytes are banned."""

    def __init__(self, kind: str, text: str, token_bytes: Sequence[bytes], size: int, stop_ids: Sequence[int]) -> None:
        """`text` is from `source_text`."""
        if not (stops := tuple(dict.fromkeys(map(int, stop_ids)))):
            raise ValueError("a schema or other grammar needs a stop id to end its output with")
        self.kind, self.text, pieces = kind, text, _pieces(tuple(token_bytes), size, stops)
        self._validator: Any = None
        with _refusing(kind, text):
            if kind == "ebnf":
                self.grammar = new_compiler(pieces, stops).compile_grammar(text)
            elif kind == "json_schema":
                self._validator = Schema(text)
                self._rules = SchemaRules(self._validator)
                self.grammar = Matcher(self._rules.lark(), pieces, stops)
            elif kind == "choice":
                self._validator = validator({"enum": json.loads(text)})
                self.grammar = Matcher(f"start: TEXT\nTEXT: {one_of(json.loads(text))}", pieces, stops)
            else:
                import llguidance

                regex = translated(text)
                self.grammar = Matcher(f"start: /{llguidance.regex_to_lark(regex, '') or '()'}/", pieces, stops)
                self._validator = _full_match(regex)

    def ebnf(self) -> str:
        """The same outputs, or nearly, for a guide."""
        if self.kind == "regex":
            # xgrammar would warn of other escapes, and take them for letters.
            known = not re.search(r"\\[^dwsDWSnrtfvxu!-/:-@[-`{-~]", self.text.replace("\\\\", ""))
            return f"root ::= Regex({one_of([self.text if known else ''])})"
        if self.kind == "choice":
            return f"root ::= {one_of(json.loads(self.text))}"
        return self.text if self.kind == "ebnf" else self._rules.ebnf()

    def check(self, text: str) -> None:
        """Raise unless a finished output fits its schema or its regex. A schema can ask for more than masks enforce."""
        if self.kind == "json_schema":
            self._validator.check(text)
        elif self.kind != "ebnf" and not self._validator.is_valid(text):
            raise ValueError(f"the output does not match the {self.kind}")

    def admits(self, text: str) -> bool:
        """Whether a text that was cut is whole all the same."""
        if self.kind == "ebnf":
            import xgrammar

            matcher = xgrammar.GrammarMatcher(self.grammar, terminate_without_stop_token=True)
            return bool(matcher.accept_string(text) and matcher.is_terminated())
        with contextlib.suppress(ValueError):
            self.check(text)
            return True
        return False


class JsonSchema(Language):
    """A schema as a grammar for one-line JSON, enforced as in `generate`. Give its `grammar` to `Grammars`."""

    def __init__(
        self, schema: SchemaSource, token_bytes: Sequence[bytes], vocab_size: int, stop_ids: Sequence[int]
    ) -> None:
        super().__init__("json_schema", source_text("json_schema", schema), token_bytes, vocab_size, stop_ids)


@functools.lru_cache(maxsize=2)
def new_compiler(pieces: tuple[bytes, ...], stop_ids: tuple[int, ...]) -> Any:
    import xgrammar

    info = xgrammar.TokenizerInfo(list(pieces), vocab_size=len(pieces), stop_token_ids=list(stop_ids))
    # A state's mask is made when an output first reaches it, so a large grammar costs only what is used of it.
    return xgrammar.GrammarCompiler(info, max_threads=1, cache_enabled=False, enable_dynamic_compilation=True)


def source_text(kind: str, source: Any) -> str:
    """The grammar as one text, if it is within the limits."""
    with _refusing(kind):
        if kind == "choice" and len(source) > MAX_VALUES:
            raise ValueError(f"it has more than {MAX_VALUES:,} values")
        text: str = schema_text(source) if kind == "json_schema" else source
        if kind == "choice":
            text = json.dumps(source, ensure_ascii=False)
        if kind == "ebnf" and text.count("::=") > MAX_RULES:
            raise ValueError(f"it has more than {MAX_RULES:,} rules")
        # xgrammar would end a literal there.
        if kind == "ebnf" and "\0" in text:
            raise ValueError("it holds a null character")
        if len(text.encode()) > MAX_SOURCE_BYTES:
            raise ValueError(f"it is longer than {MAX_SOURCE_BYTES:,} bytes")
    return text


def _full_match(regex: str) -> Any:
    """A validator that takes linear time, where Python's `re` could backtrack for hours."""
    import jsonschema_rs

    options = jsonschema_rs.RegexOptions(size_limit=2**29, syntax="engine")
    try:
        # The line end closes a verbose regex's comment.
        return validator({"pattern": f"^(?:{regex}(?x)\n)$"}, pattern_options=options)
    except ValueError:
        raise ValueError("its repeats multiply to too long a text") from None


@functools.lru_cache(maxsize=2)
def _pieces(token_bytes: tuple[bytes, ...], size: int, stop_ids: tuple[int, ...]) -> tuple[bytes, ...]:
    """A stop id ends the output and is left out of its text, so it can spell no part of the grammar."""
    padded = [*token_bytes[:size], *[b""] * (size - len(token_bytes))]
    return tuple(b"" if token in stop_ids else piece for token, piece in enumerate(padded))


@contextlib.contextmanager
def _refusing(kind: str, text: str = "") -> Iterator[None]:
    try:
        yield
    except (AttributeError, RuntimeError, TypeError, ValueError) as error:
        # xgrammar's message may hold the first byte of a character alone.
        message = error.object.decode(errors="ignore") if isinstance(error, UnicodeDecodeError) else str(error)
        cause = re.sub(r"^\[[\d:]+\] \S+:\d+: ", "", message.strip().partition("\n")[0])[:300]
        if place := re.match(r"EBNF lexer error at line (\d+), column (\d+): Unexpected character", cause):
            line = text.encode().splitlines()[int(place[1]) - 1]
            cause = cause.rstrip(":") + odd_character(line[int(place[2]) - 1 :].decode(errors="ignore"))
        raise ValueError(f"the {KINDS[kind]} cannot be used: {cause}") from None
