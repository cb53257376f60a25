"""What an output may spell: a JSON schema, a regex, a choice or an EBNF grammar, compiled by xgrammar."""

import contextlib
import json
import re
from collections.abc import Iterator, Sequence
from typing import Any

import torch

from torch_specops.decoding.schema import MAX_VALUES, SchemaSource, Validator, schema_text

KINDS = {"json_schema": "JSON schema", "regex": "regex", "choice": "choice", "ebnf": "EBNF grammar"}
MAX_SOURCE_BYTES = 2**20
MAX_RULES = 10_000
# xgrammar refuses a much larger repeat, and no output is this long.
_MAX_COUNTED = 10**6

# xgrammar spells a string of bounded length with this class, which lets raw tabs in and keeps every escape out.
_LOOSE = r"[^\"\\\r\n]"
_LOOSE_RULE = re.compile(rf"^(\S+) ::= \(\({re.escape(_LOOSE)}\)\)$", re.MULTILINE)
_REPEAT = re.compile(r'(?<="\\"" )([^\s"]+)\{(\d+), (-1|\d+)\}(?= "\\"")')
_HEX = "[0-9a-fA-F]"
# One code point, so a surrogate pair counts once.
_CHARACTER = (
    r'([^\x00-\x1f"\\]|\\(["\\/bfnrt]|'
    rf"u([0-9a-cA-CeEfF]{_HEX}|[dD][0-7]|[dD][89abAB]{_HEX}{_HEX}\\u[dD][c-fC-F]){_HEX}{_HEX}))"
)
# xgrammar would take an anchor or an unknown part for plain letters. The last branch steps over other escapes.
_REGEX_PART = re.compile(
    r"(?P<anchor>\A\\A|\\[Zz]\Z)|(?P<unknown>\\[0-9A-CE-RTVX-Zg-mo-qyz]|\[:\^?[a-z]+:\]|\[\^\])|\\.", re.DOTALL
)


class Language:
    """The outputs that a grammar admits, each ending with a stop id. Tokens that have no bytes are banned."""

    def __init__(self, kind: str, text: str, compiler: Any) -> None:
        """`text` is from `source_text`."""
        import xgrammar

        self._validator = None
        with _refusing(kind):
            if kind == "json_schema":
                self._validator = Validator(text)
                # With free whitespace a small model can pad forever.
                rules = _with_exact_strings(xgrammar.Grammar.from_json_schema(text, any_whitespace=False))
            else:
                rules = xgrammar.Grammar.from_regex(text) if kind == "regex" else xgrammar.Grammar.from_ebnf(text)
            self.grammar = compiler.compile_grammar(rules)

    def check(self, text: str) -> None:
        """Raise unless a finished output fits. Only a schema can ask for more than its grammar enforces."""
        if self._validator is not None:
            self._validator.check(text)


class JsonSchema(Language):
    """A schema as a grammar for one-line JSON."""

    def __init__(
        self, schema: SchemaSource, token_bytes: Sequence[bytes], vocab_size: int, stop_ids: Sequence[int]
    ) -> None:
        compiler = new_compiler(token_bytes, vocab_size, stop_ids)
        super().__init__("json_schema", source_text("json_schema", schema), compiler)


def new_compiler(token_bytes: Sequence[bytes], vocab_size: int, stop_ids: Sequence[int]) -> Any:
    import xgrammar

    if not (stops := set(stop_ids)):
        raise ValueError("a schema or other grammar needs a stop id to end its output with")
    vocab = [*token_bytes[:vocab_size], *[b""] * (vocab_size - len(token_bytes))]
    # A stop id ends the output and is left out of its text, so it can spell no part of the grammar.
    vocab = [b"" if token in stops else piece for token, piece in enumerate(vocab)]
    info = xgrammar.TokenizerInfo(vocab, vocab_size=vocab_size, stop_token_ids=list(stop_ids))
    # A state's mask is made when an output first reaches it, so a large grammar costs only what is used of it.
    return xgrammar.GrammarCompiler(info, max_threads=torch.get_num_threads(), enable_dynamic_compilation=True)


def source_text(kind: str, source: Any) -> str:
    """What xgrammar reads, if it is within the limits."""
    with _refusing(kind):
        text = schema_text(source) if kind == "json_schema" else source
        if kind == "ebnf" and text.count("::=") > MAX_RULES:
            raise ValueError(f"it has more than {MAX_RULES:,} rules")
        # xgrammar would end a literal there.
        if kind != "json_schema" and any("\0" in part for part in (source if kind == "choice" else [source])):
            raise ValueError("it holds a null character")
        if kind == "regex":
            text = _REGEX_PART.sub(_as_xgrammar_reads_it, text)
        if kind == "choice":
            if len(source) > MAX_VALUES:
                raise ValueError(f"it has more than {MAX_VALUES:,} values")
            text = "root ::= " + " | ".join(json.dumps(option, ensure_ascii=False) for option in source)
        if len(text.encode()) > MAX_SOURCE_BYTES:
            raise ValueError(f"it is longer than {MAX_SOURCE_BYTES:,} bytes")
    return str(text)


def _as_xgrammar_reads_it(part: re.Match[str]) -> str:
    if part["unknown"]:
        raise ValueError(f"{part[0]} is not supported")
    return "" if part["anchor"] else part[0]


@contextlib.contextmanager
def _refusing(kind: str) -> Iterator[None]:
    try:
        yield
    except (RuntimeError, TypeError, ValueError) as error:
        cause = re.sub(r"^\[[\d:]+\] \S+:\d+: ", "", str(error).strip().partition("\n")[0])
        raise ValueError(f"the {KINDS[kind]} cannot be used: {cause[:300]}") from None


def _with_exact_strings(rules: Any) -> Any:
    """The same grammar, with each `minLength` and `maxLength` counting the characters of a JSON string."""
    ebnf = str(rules)
    if _LOOSE not in ebnf:
        return rules
    names, shared = set(_LOOSE_RULE.findall(ebnf)), {}

    def characters(low: int, high: int) -> str:
        """A rule for that many. As a regex it is one automaton: repeating a rule makes a mask many times as slow."""
        bounds = str(min(low, _MAX_COUNTED)), str(high) if 0 <= high <= _MAX_COUNTED else ""
        name = "json-characters-" + "-".join(bounds)
        shared[name] = f"{_CHARACTER}{{{','.join(bounds)}}}"
        return name

    ebnf = _REPEAT.sub(lambda run: characters(int(run[2]), int(run[3])) if run[1] in names else run[0], ebnf)
    lines = [ebnf.replace(_LOOSE, characters(1, 1))]
    lines += [f"{name} ::= Regex({json.dumps(regex)})" for name, regex in shared.items()]
    return type(rules).from_ebnf("\n".join(lines))
