"""A JSON schema as a Lark grammar for llguidance: one line of JSON, whose objects have no undeclared keys.

A key is declared by any subschema that applies to its object, so those are merged first. llguidance's own translation
leaves objects open, refuses a whole schema for one keyword, and bans `\\/`. Here it spells only patterns and ranges.
"""

import functools
import itertools
import json
import math
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from torch_specops.decoding import schema as keywords
from torch_specops.decoding.patterns import CHARACTER, FORMATS, translated

# llguidance numbers its symbols in 16 bits, and each key is looked up in each of its object's parts.
MAX_RULES, MAX_PARTS = 20_000, 1_000
# Past these, alternatives only declare keys, and a count is only validated.
_MOST_BRANCHES, _MOST_COUNTED_KEYS, _LARGEST_COUNT = 256, 100, 10**6
_STRING, _COMMA, _COLON = f'/"{CHARACTER}*"/', '", "', '": "'
_SCALARS = {"string": _STRING, "boolean": "/true|false/", "null": '"null"', "integer": "/0|-?[1-9][0-9]*/"}
_SCALARS["number"] = r"/-?(0|[1-9][0-9]*)(\.[0-9]+)?([eE][+-]?[0-9]+)?/"
_BOUNDS = {"string": keywords.STRING_BOUNDS, "integer": keywords.NUMBER_BOUNDS, "number": keywords.NUMBER_BOUNDS}
_IMPLYING = {"object": {"properties", "additionalProperties"}, "array": {"items", "prefixItems"}}
_LEXEME, _WIDER = re.compile(r'"(?:\\.|[^"\\])*"|[^][{},: ]+|[,:] |.'), {"integer": "number"}
_json = functools.partial(json.dumps, ensure_ascii=False)
# A rule's alternatives, each a list of symbols.
_Ways = list[list[str]]


def one_of(texts: Iterable[str]) -> str:
    """These texts as alternatives, both in Lark and in EBNF."""
    return " | ".join(map(_json, texts))


class SchemaRules:
    """A value's *parts* must all hold: subschemas for their own keywords, lists of alternatives, or False. Its *hints*
    hold under a condition that is only validated, and so they only declare keys."""

    def __init__(self, schema: keywords.Schema) -> None:
        self._schema = schema
        self._rules: dict[str, _Ways] = {}
        self._terminals: dict[str, str] = {}
        self._names: dict[tuple[int, ...], str] = {}
        self._values: list[tuple[str, list[Any], list[Any]]] = []
        root = self._value([schema.root])
        for name, parts, hints in self._values:
            self._rules[name] = [] if False in parts else self._ways(name, parts, hints)
            if max(len(self._rules), len(self._values)) > MAX_RULES:
                raise ValueError(f"its keys and alternatives take more than {MAX_RULES:,} rules")
        self._rules = _productive(self._rules | {"start": [[root]]})
        if "start" not in self._rules:
            raise ValueError("no value fits it")

    def lark(self) -> str:
        lines = [f"{name}: {' | '.join(map(' '.join, ways))}" for name, ways in self._rules.items()]
        return "\n".join([*lines, *(f"{name}: {body}" for body, name in self._terminals.items())])

    def ebnf(self) -> str:
        """A looser grammar for xgrammar, whose strings and numbers have no bounds."""
        bodies = {name: f"({body})" for body, name in self._terminals.items()}

        def loose(symbol: str) -> str:
            if (symbol := bodies.get(symbol, symbol)).startswith(('/"', '(/"', '%json {"type": "string"')):
                symbol = r'/"([^"\\\x00-\x1f]|\\["\\/bfnrtu])*"/'
            symbol = _SCALARS[symbol.split('"')[3]] if symbol.startswith("%") else symbol
            return f"Regex({_json(symbol[1:-1])})" if symbol.startswith("/") else symbol

        rules = {name: " | ".join(" ".join(map(loose, way)) for way in ways) for name, ways in self._rules.items()}
        return "\n".join(["root ::= start", *(f"{name} ::= {body}" for name, body in rules.items())])

    def _value(self, schemas: Iterable[Any], hints: Sequence[Any] = (), parts: Iterable[Any] = ()) -> str:
        """The name of the rule for what fits these schemas and parts. The rule is written later."""
        parts = list({id(part): part for part in [*parts, *self._parts(schemas)]}.values())
        if len(parts) > MAX_PARTS:
            raise ValueError(f"more than {MAX_PARTS:,} subschemas must all hold for one value")
        if (key := (*map(id, parts), 0, *sorted(set(map(id, hints))))) not in self._names:
            self._names[key] = f"r{len(self._names)}"
            self._values.append((self._names[key], parts, list({id(hint): hint for hint in hints}.values())))
        return self._names[key]

    def _parts(self, schemas: Iterable[Any]) -> Iterator[Any]:
        """In the order in which their keys are declared."""
        for schema in schemas:
            if not isinstance(schema, dict):
                yield from () if schema in (True, None) else [schema]
                continue
            own = "properties" if "properties" in schema else next(filter(keywords.ENFORCED.__contains__, schema), "")
            for key in ["$ref"] if "$ref" in schema and self._schema.ref_hides_siblings else schema:
                if key in (own, "anyOf", "oneOf"):
                    yield schema if key == own else schema[key]
                elif key in ("allOf", *keywords.REFERENCES):
                    yield from self._parts(schema[key] if key == "allOf" else self._schema.targets.get(id(schema), ()))

    def _declaring(self, schemas: Iterable[Any]) -> Iterator[dict[str, Any]]:
        for part in self._parts(schemas):
            yield from [part] if isinstance(part, dict) else ()
            yield from self._declaring(_conditional([part]) if isinstance(part, dict) else part or ())

    def _ways(self, name: str, parts: list[Any], hints: list[Any]) -> _Ways:
        if unions := [part for part in parts if isinstance(part, list)]:
            if math.prod(map(len, unions)) > _MOST_BRANCHES:
                parts, hints = [part for part in parts if part is unions[0] or type(part) is dict], hints + unions[1:]
            before, after = parts[: (place := parts.index(unions[0]))], parts[place + 1 :]
            return [[self._value((), hints, [*before, *self._parts([branch]), *after])] for branch in unions[0]]
        typed = [{own} if isinstance(own, str) else {*own} for own in _each(parts, "type")]
        kinds = [kind for kind in (*_IMPLYING, *_SCALARS) if all({kind, _WIDER.get(kind)} & own for own in typed)]
        bounds = [bound for part in parts for bound in _bounds(part)]
        if lists := [[value] for value in _each(parts, "const")] + _each(parts, "enum"):
            others = [{"type": kinds} if kinds else False, *bounds, *({"enum": own} for own in lists[1:])]
            return self._listed(filter(keywords.validator({"allOf": others}).is_valid, lists[0]))
        if not typed:
            kinds = [kind for kind, keys in _IMPLYING.items() if any(keys & part.keys() for part in parts)] or kinds
        ways = [['"{"', self._object(f"{name}_o", parts, hints)]] if "object" in kinds else []
        ways += [['"["', self._array(f"{name}_a", parts)]] if "array" in kinds else []
        scalars = [kind for kind in kinds if kind in _SCALARS and _WIDER.get(kind) not in kinds]
        return ways + [[symbol] for kind in scalars if (symbol := _scalar(kind, bounds))]

    def _listed(self, values: Iterable[Any]) -> _Ways:
        # The lexer takes the longest match for good, so a container is split where any other would be.
        spelled = [_LEXEME.findall(re.sub(r"\.0$", "", _json(value))) for value in values]
        ways = [[f"/{part}?/" if part in (", ", ": ") else _json(part) for part in own] for own in spelled if own[1:]]
        scalars = one_of(own[0] for own in spelled if not own[1:])
        return [*ways, [self._terminal(scalars)]] if scalars else ways

    def _object(self, name: str, parts: list[Any], hints: list[Any]) -> str:
        keys, patterns, required = (
            dict.fromkeys(key for own in _each(parts, keyword) for key in own)
            for keyword in ("properties", "patternProperties", "required")
        )
        closed = any(part.keys() & {"properties", "patternProperties", "required"} for part in parts)
        hinted, members, extras = defaultdict[str, list[Any]](list), [], []
        for hint in self._declaring([*hints, *_conditional(parts)] if closed else ()):
            for key in (*hint.get("properties", ()), *hint.get("required", ())):
                hinted[key] += _each([hint.get("properties", {})], key)
        for key in (keys := keys | dict.fromkeys(hinted) | required):
            schemas = [schema for part in parts for schema in _for_key(part, key)]
            value = self._value(schemas, hinted[key]) if schemas else self._value([hinted[key] or True])
            members.append(([_json(_json(key)), _COLON, value], key not in required))
        names = [{"type": "string"}, *_each(parts, "propertyNames")]
        for pattern in patterns:
            tables = [part.get("patternProperties") or {pattern: part.get("additionalProperties")} for part in parts]
            extras.append([self._value([*names, {"pattern": pattern}]), _COLON, self._value(_each(tables, pattern))])
        least, most = _range(parts, "Properties")
        asked = _each(parts, "additionalProperties") or _each(parts, "unevaluatedProperties")
        if asked or not closed or (least > len(keys) and not patterns):
            undeclared = self._terminal(f"{_STRING} & ~({one_of(map(_json, keys))})") if keys else _STRING
            extras.append([self._value(names) if names[1:] else undeclared, _COLON, self._value(asked)])
        counts = (min(least, 1), math.inf) if len(keys) - len(required) > _MOST_COUNTED_KEYS else (least, most)
        return self._sequence(name, members, extras, *counts, '"}"')

    def _array(self, name: str, parts: list[Any]) -> str:
        firsts, rests, (least, most) = [], [], _range(parts, "Items")
        for part in parts:
            old_style = isinstance(part.get("items"), list)
            firsts.append(part.get("items" if old_style else "prefixItems", []))
            rests.append(part.get("additionalItems" if old_style else "items"))
        places = itertools.zip_longest(*firsts)
        schemas = [[rest if own is None else own for own, rest in zip(place, rests, strict=True)] for place in places]
        asked = [rest for rest in rests if rest is not None] or _each(parts, "unevaluatedItems")
        extras = [[self._value(asked)]] if asked or not schemas or least > len(schemas) else []
        return self._sequence(name, [([self._value(own)], False) for own in schemas], extras, least, most, '"]"')

    def _sequence(self, name: str, members: list[Any], extras: _Ways, least: int, most: float, end: str) -> str:
        """Members in order, some optional, then extras. A rule stands for a place, and a count up to `top`."""
        counts, top = {0}, int(most) if most < math.inf else max(least, 1)
        for place, (member, optional) in enumerate(members):
            for count in counts:
                taken = [*[_COMMA][:count], *member, f"{name}{place + 1}_{min(count + 1, top)}"]
                ways = [taken] * (count < most) + [[f"{name}{place + 1}_{count}"]] * optional
                self._rules[f"{name}{place}_{count}"] = ways + [[end]] * (end == '"]"' and count >= least)
            counts = {min(count + 1, top) for count in counts} | (counts if optional else set())
        self._rules[name] = extras
        for count in counts:
            low, high = max(least - count - 1, 0), most - count - 1
            more = [*[_COMMA][:count], name, f"({_COMMA} {name}){_repeat(low, high)}" if high else "", end]
            self._rules[f"{name}{len(members)}_{count}"] = [more] * (high >= low) + [[end]] * (count >= least)
        return f"{name}0_0"

    def _terminal(self, body: str) -> str:
        return self._terminals.setdefault(body, f"T{len(self._terminals)}")


def _each(parts: Iterable[dict[str, Any]], key: str) -> list[Any]:
    return [part[key] for part in parts if key in part]


def _conditional(parts: list[Any]) -> list[Any]:
    found = [each for part in parts for each in keywords.subschemas(part, keywords.CONDITIONALS)]
    return [{"required": each} if isinstance(each, list) else each for each in found]


def _for_key(part: dict[str, Any], key: str) -> list[Any]:
    matching = [schema for pattern, schema in part.get("patternProperties", {}).items() if _search(pattern)(key)]
    return _each([part.get("properties", {})], key) + matching or _each([part], "additionalProperties")


@functools.lru_cache(maxsize=4096)
def _search(pattern: str) -> Any:
    return keywords.validator({"pattern": pattern}).is_valid


def _range(parts: list[Any], of: str) -> tuple[int, float]:
    least, most = max([0, *_each(parts, f"min{of}")]), min([math.inf, *_each(parts, f"max{of}")])
    return int(min(least, _LARGEST_COUNT)), int(most) if most <= _LARGEST_COUNT else math.inf


def _repeat(least: int, most: float) -> str:
    return f"{{{least},{most if most < math.inf else ''}}}"


def _bounds(part: dict[str, Any]) -> Iterator[dict[str, Any]]:
    for key in filter(part.__contains__, keywords.STRING_BOUNDS + keywords.NUMBER_BOUNDS):
        # Draft 4's `exclusiveMinimum` is a flag beside `minimum`.
        if part[key] is not False:
            yield {key: part[key.removeprefix("exclusive").lower()] if part[key] is True else part[key]}


def _scalar(kind: str, bounds: list[dict[str, Any]]) -> str | None:
    """A symbol for the values that fit all the bounds which llguidance can enforce, or None if there are none."""
    kept: list[dict[str, Any]] = []
    for bound in [*bounds, *({"pattern": FORMATS[name]} for name in _each(bounds, "format") if name in FORMATS)]:
        if bound.keys() & _BOUNDS.get(kind, ()):
            bound = {"pattern": translated(bound["pattern"], ecma=True)} if "pattern" in bound else bound
            if "Unsatisfiable" in (refusal := _refusal(_leaf(kind, [*kept, bound]))):
                return None
            kept += [] if refusal else [bound]
    if kind == "string" and not _each(kept, "pattern") + _each(kept, "format"):
        return f'/"{CHARACTER}{_repeat(*_range(kept, "Length"))}"/'
    return _leaf(kind, kept) if kept else _SCALARS[kind]


def _leaf(kind: str, bounds: list[dict[str, Any]]) -> str:
    return "%json " + _json({"type": kind, "allOf": bounds, "x-guidance": {"whitespace_flexible": False}})


@functools.lru_cache(maxsize=4096)
def _refusal(leaf: str) -> str:
    import llguidance

    return llguidance.LLMatcher.validate_grammar(f"start: {leaf}").partition("\n")[0]


def _productive(rules: dict[str, _Ways]) -> dict[str, _Ways]:
    """The alternatives that some text completes. llguidance would lead an output into the others."""
    ways = [(name, symbols, set(filter(rules.__contains__, symbols))) for name, own in rules.items() for symbols in own]
    users, found = defaultdict(list), defaultdict(list)
    for way in ways:
        for needed in way[2]:
            users[needed].append(way)
    for name, symbols, _ in (ready := [way for way in ways if not way[2]]):
        found[name].append(symbols)
        for way in users.pop(name, ()):
            way[2].remove(name)
            ready += [] if way[2] else [way]
    return found
