"""A JSON schema, checked before a compiler sees it, and the validation of an output against it."""

import graphlib
import json
import urllib.parse
from collections.abc import Iterator, Mapping
from decimal import Decimal
from typing import Any

from torch_specops.decoding._checks import odd_character
from torch_specops.decoding.patterns import strict

MAX_DEPTH, MAX_VALUES, _MAX_DIGITS = 64, 30_000, 4_000
REFERENCES = ("$ref", "$dynamicRef", "$recursiveRef")
CONDITIONALS = ("then", "else", "dependentSchemas", "dependencies", "dependentRequired")
STRING_BOUNDS = ("pattern", "format", "minLength", "maxLength")
NUMBER_BOUNDS = ("minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum", "multipleOf")
ENFORCED = {*STRING_BOUNDS, *NUMBER_BOUNDS, *CONDITIONALS, "type", "enum", "const", "required", "propertyNames"}
ENFORCED |= {"items", "prefixItems", "additionalItems", "unevaluatedItems", "minItems", "maxItems", "properties"}
ENFORCED |= {"patternProperties", "additionalProperties", "unevaluatedProperties", "minProperties", "maxProperties"}
# These apply to the value itself, not to a part of it.
_IN_PLACE = ("allOf", "anyOf", "oneOf", "not", "if", *CONDITIONALS)
_BY_NAME = ("properties", "patternProperties", "$defs", "definitions", *CONDITIONALS[2:])
_ASSERTIONS = {*ENFORCED, *_IN_PLACE, *REFERENCES, "uniqueItems", "contains"}
_NOTES = {"$schema", "$id", "id", "$comment", "$defs", "definitions", "title", "description", "default", "examples"}
_WRAPPERS = ["response_format", "format", "json_schema", "schema", "function", "parameters", "input_schema"]
_WRAPPERS += ["inputSchema", "guided_json"]
_REQUESTS = ("json_schema", "json_object", "function", "custom")
_TYPES = ("object", "array", "string", "number", "integer", "boolean", "null")
# A schema that names no draft has the first in which it is valid.
_DRAFTS = [f"https://json-schema.org/draft/{date}/schema" for date in ("2020-12", "2019-09")]
_DRAFTS += [f"http://json-schema.org/draft-0{number}/schema" for number in (7, 6, 4)]

SchemaSource = Mapping[str, Any] | bool | str


def schema_text(source: SchemaSource) -> str:
    """The schema as JSON, out of any API request's wrapper, if it is within the limits."""
    try:
        parsed = json.loads(source) if isinstance(source, str) else source
    except json.JSONDecodeError as error:
        raise ValueError(f"it is not valid JSON: {error}{odd_character(error.doc[error.pos :])}") from None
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
    return json.dumps(_unwrapped(parsed), ensure_ascii=False, allow_nan=False, default=_as_dict)


class Schema:
    """Refuses a schema that is not valid, or against which validation would not end."""

    def __init__(self, text: str) -> None:
        import jsonschema_rs

        parsed = json.loads(text)
        self.root = _normalised(parsed if isinstance(parsed, dict) else {"allOf": [parsed]})
        if not isinstance(named := parsed.get("$schema", "") if isinstance(parsed, dict) else "", str):
            raise ValueError(f"$schema must be a string, got {named!r}")
        drafts = [draft for draft in _DRAFTS if draft.partition(":")[2] in named] or _DRAFTS
        draft = self.root["$schema"] = next((draft for draft in drafts if not _fault(self.root, draft)), drafts[0])
        self.ref_hides_siblings, self.targets = draft in _DRAFTS[2:], _targets(self.root, draft)
        # An old draft would ignore the formats that came after it.
        known = jsonschema_rs.known_formats
        newer = {*known(jsonschema_rs.Draft202012)} - {*known(jsonschema_rs.Draft4)}
        formats = {name: validator({"format": name}).is_valid for name in newer}
        self._validator = validator(self.root, formats=formats)

    def check(self, text: str) -> None:
        try:
            error = next(self._validator.iter_errors(json.loads(text, parse_float=_exact)), None)
        except (RecursionError, ValueError, ArithmeticError) as unreadable:
            raise ValueError(f"the output cannot be validated as JSON: {unreadable}") from None
        if error is not None:
            raise ValueError(f"the output breaks the schema's `{error.kind.name}` {_described(error)}")


def validator(schema: dict[str, Any], **options: Any) -> Any:
    import jsonschema_rs

    return jsonschema_rs.validator_for(schema, validate_formats=True, offline=True, **options)


def subschemas(schema: dict[str, Any], keys: tuple[str, ...]) -> Iterator[Any]:
    for key in filter(schema.__contains__, keys):
        yield from schema[key].values() if key in _BY_NAME else schema[key] if key.endswith("Of") else [schema[key]]


def _unwrapped(schema: Any) -> Any:
    if isinstance(schema, bool):
        return schema
    inner = [key for key in _WRAPPERS if isinstance(schema.get(key), Mapping)]
    own = _ASSERTIONS & schema.keys() - {*inner} - ({"format"} if schema.get("format") == "json" else set())
    # Keys that lack their `properties` may be named as keywords or wrappers are, but each of them has a type.
    kinds = [value.get("type") if isinstance(value, Mapping) else value for value in schema.values()]
    sketched = len(schema) > 1 and own <= {"format"} and all(kind in _TYPES for kind in kinds)
    if len(inner) == 1 and not sketched and (not own or schema.get("type") in _REQUESTS):
        return _unwrapped(schema[inner[0]])
    if sketched or not (own or schema.keys() <= _NOTES):
        unknown = [key for key in schema if key not in _NOTES and key not in _ASSERTIONS]
        cause = f"{unknown[0]!r} is no keyword" if unknown else "it only names types"
        raise ValueError(f'it would admit anything: {cause}. An object\'s keys go under "properties"')
    return schema


def _normalised(node: Any, key: str = "") -> Any:
    """In one draft, and with patterns and references spelled as the validator wants. `key` is the node's keyword."""
    if isinstance(node, str) and key in ("pattern", "$ref", "$id", "id"):
        return strict(node) if key == "pattern" else urllib.parse.quote(node, safe="%#/:?@!$&'()*+,;=")
    if not isinstance(node, dict | list) or key in ("const", "enum", "default", "examples"):
        return node
    if isinstance(node, list):
        return list(map(_normalised, node))
    if key in _BY_NAME:
        return {strict(name) if key == "patternProperties" else name: _normalised(own) for name, own in node.items()}
    return {name: _normalised(own, name) for name, own in node.items() if name != "$schema" or not isinstance(own, str)}


def _exact(digits: str) -> Decimal:
    """In binary floats, 19.99 is no multiple of 0.01."""
    if max(len(digits), abs((number := Decimal(digits)).adjusted())) > _MAX_DIGITS:
        raise ValueError(f"a number has more than {_MAX_DIGITS:,} digits")
    return number


def _as_dict(value: object) -> dict[Any, Any]:
    if not isinstance(value, Mapping):
        raise ValueError(f"it holds a {type(value).__name__}, which is not JSON")
    return dict(value)


def _described(error: Any) -> str:
    return f"at {'.'.join(map(str, ['$', *error.instance_path]))}, {error.message}"


def _fault(schema: Any, draft: str) -> str:
    import jsonschema_rs

    try:
        jsonschema_rs.meta.validate(schema | {"$schema": draft} if isinstance(schema, dict) else schema)
    except jsonschema_rs.ValidationError as error:
        return _described(error)
    return ""


def _targets(root: Any, uri: str) -> dict[int, list[Any]]:
    """What each subschema refers to, by its `id`. The subschemas that apply to one value must come to an end."""
    import referencing.jsonschema

    draft, found, applied = referencing.jsonschema.specification_with(uri), {}, {}
    pending: list[tuple[Any, Any]] = []
    referred: list[tuple[Any, Any]] = [(root, None)]
    while source := pending or referred:
        schema, resolver = source.pop()
        # A target that the walk has not met lies under an unknown key, where nothing has checked it.
        if source is referred and id(schema) not in found and (fault := _fault(schema, uri)):
            raise ValueError(fault)
        if not isinstance(schema, dict) or id(schema) in found:
            continue
        # An empty registry keeps a `$ref` from being downloaded.
        resolver = resolver or referencing.Registry().resolver_with_root(draft.create_resource(root))
        targets = [_look_up(resolver, schema[key]) for key in REFERENCES if key in schema]
        found[id(schema)], in_place = [target.contents for target in targets], list(subschemas(schema, _IN_PLACE))
        applied[id(schema)] = list(map(id, found[id(schema)] + in_place))
        referred += [(target.contents, target.resolver) for target in targets]
        parts = [part for part in [*draft.subresources_of(schema), *in_place] if isinstance(part, dict)]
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
    return found


def _look_up(resolver: Any, reference: Any) -> Any:
    from referencing.exceptions import Unresolvable

    try:
        return resolver.lookup(str(reference))
    except (Unresolvable, TypeError, ValueError):
        raise ValueError(f"it refers to {reference}, which is not inside it") from None
