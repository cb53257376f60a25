"""A JSON schema, checked before a compiler sees it, and the validation of an output against it."""

import graphlib
import json
from collections.abc import Iterator, Mapping
from decimal import Decimal
from fractions import Fraction
from typing import Any

MAX_DEPTH = 64
MAX_VALUES = 30_000
_MAX_DIGITS = 4_000
# Subschemas that apply to the value itself, not to a part of it.
_IN_PLACE = ("allOf", "anyOf", "oneOf", "not", "if", "then", "else")
_REFERENCES = ("$ref", "$dynamicRef", "$recursiveRef")

SchemaSource = Mapping[str, Any] | bool | str


def schema_text(source: SchemaSource) -> str:
    """The schema as JSON, if it is within the limits."""
    try:
        parsed = json.loads(source) if isinstance(source, str) else source
    except json.JSONDecodeError as error:
        raise ValueError(f"it is not valid JSON: {error}") from None
    except RecursionError:
        raise ValueError(f"it is nested more than {MAX_DEPTH} deep") from None
    if not isinstance(parsed, Mapping | bool):
        raise ValueError(f"it must be a JSON object, got {type(parsed).__name__}")
    level, count = [parsed], 0
    for _ in range(MAX_DEPTH):
        containers = [each for each in level if isinstance(each, Mapping | list | tuple)]
        count += sum(map(len, containers))
        if count > MAX_VALUES:
            raise ValueError(f"it has more than {MAX_VALUES:,} values")
        level = [child for each in containers for child in (each.values() if isinstance(each, Mapping) else each)]
    if any(isinstance(each, Mapping | list | tuple) for each in level):
        raise ValueError(f"it is nested more than {MAX_DEPTH} deep")
    return json.dumps(parsed, ensure_ascii=False, allow_nan=False, default=_as_dict)


class Validator:
    """Refuses a schema that is not valid, or against which validation would not end."""

    def __init__(self, text: str) -> None:
        import jsonschema
        import referencing.jsonschema

        schema = json.loads(text, parse_float=_exact)
        if isinstance(schema, dict) and not isinstance(schema.get("$schema", ""), str):
            raise ValueError(f"$schema must be a string, got {schema['$schema']!r}")
        kind = jsonschema.validators.validator_for(schema)
        _check_schema(kind, schema)
        # An empty registry keeps a `$ref` from being downloaded.
        registry: Any = referencing.Registry()
        draft = referencing.jsonschema.specification_with(kind.ID_OF(kind.META_SCHEMA))
        _check_references(schema, kind, draft, registry.resolver_with_root(draft.create_resource(schema)))
        self._validator = kind(schema, registry=registry)

    def check(self, text: str) -> None:
        """Raise unless a finished output fits. xgrammar ignores some keywords, such as `uniqueItems` and `not`."""
        try:
            error = next(self._validator.iter_errors(json.loads(text, parse_float=_exact)), None)
        except (RecursionError, ValueError, ArithmeticError) as unreadable:
            raise ValueError(f"the output cannot be validated as JSON: {unreadable}") from None
        if error is not None:
            raise ValueError(
                f"xgrammar does not enforce this schema's `{error.validator}`, and the output broke it: {error.message}"
            )


class _Exact(Fraction):
    def __repr__(self) -> str:
        return str(Decimal(self.numerator) / self.denominator)

    __str__ = __repr__


def _exact(digits: str) -> Fraction | int:
    """In binary floats, 19.99 is no multiple of 0.01."""
    number = Decimal(digits)
    if max(len(digits), abs(number.adjusted())) > _MAX_DIGITS:
        raise ValueError(f"a number has more than {_MAX_DIGITS:,} digits")
    exact = _Exact(number)
    return exact.numerator if exact.denominator == 1 else exact


def _as_dict(value: object) -> dict[Any, Any]:
    if not isinstance(value, Mapping):
        raise ValueError(f"it holds a {type(value).__name__}, which is not JSON")
    return dict(value)


def _check_schema(kind: Any, schema: Any) -> None:
    from jsonschema import SchemaError

    try:
        kind.check_schema(schema)
    except RecursionError:
        raise ValueError("a pattern in it is nested too deep") from None
    except SchemaError as error:
        raise ValueError(f"at {error.json_path}, {error.message}") from None


def _check_references(root: Any, kind: Any, draft: Any, root_resolver: Any) -> None:
    """Every reference must lead somewhere, and the subschemas that apply to one value must come to an end."""
    applied: dict[int, list[int]] = {}
    pending = [(root, root_resolver)]
    referred: list[tuple[Any, Any]] = []
    while pending or referred:
        # A target that the walk has not met lies under an unknown key, where nothing has checked it.
        source = pending or referred
        schema, resolver = source.pop()
        if source is referred and id(schema) not in applied and not isinstance(schema, bool):
            _check_schema(kind, schema)
        if not isinstance(schema, dict) or id(schema) in applied:
            continue
        targets = [_look_up(resolver, schema[key]) for key in _REFERENCES if key in schema]
        applied[id(schema)] = [*(id(target.contents) for target in targets), *map(id, _in_place(schema))]
        referred += [(target.contents, target.resolver) for target in targets]
        parts = [part for part in draft.subresources_of(schema) if isinstance(part, dict)]
        pending += [(part, resolver.in_subresource(draft.create_resource(part))) for part in parts]
    try:
        order = list(graphlib.TopologicalSorter(applied).static_order())
    except graphlib.CycleError:
        raise ValueError("it refers to itself with no object or array in between") from None
    depth, size = dict.fromkeys(order, 1), dict.fromkeys(order, 1)
    for key in order:
        depth[key] += max((depth[part] for part in applied.get(key, ())), default=0)
        size[key] += sum(size[part] for part in applied.get(key, ()))
        if depth[key] > MAX_DEPTH or size[key] > MAX_VALUES:
            raise ValueError(f"its references for one value go over {MAX_DEPTH} deep or {MAX_VALUES:,} wide")


def _look_up(resolver: Any, reference: Any) -> Any:
    from referencing.exceptions import Unresolvable

    try:
        return resolver.lookup(str(reference))
    except (Unresolvable, TypeError, ValueError):
        raise ValueError(f"it refers to {reference}, which is not inside it") from None


def _in_place(schema: dict[str, Any]) -> Iterator[Any]:
    for key in _IN_PLACE:
        if key in schema:
            yield from schema[key] if isinstance(schema[key], list) else [schema[key]]
    for key in ("dependentSchemas", "dependencies"):
        if isinstance(schema.get(key), dict):
            yield from schema[key].values()
