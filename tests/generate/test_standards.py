"""A schema or a regex means what its standard says. The judges are `jsonschema`, `re` and `datetime`."""

import datetime
import functools
import itertools
import json
import random
import re

import jsonschema
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.generate.scripted import says
from torch_specops import generate
from torch_specops.decoding.grammar import Cursor
from torch_specops.decoding.language import Language, source_text

BYTES = [*(bytes([byte]) for byte in range(256)), b""]
INTEGER, STRING, NULL = ({"type": kind} for kind in ("integer", "string", "null"))
DRAFT_4, DRAFT_7 = ({"$schema": f"http://json-schema.org/draft-0{number}/schema#"} for number in (4, 7))


@functools.cache
def compiled(kind, text):
    return Language(kind, text, BYTES, len(BYTES), [256])


def language(schema):
    return compiled("json_schema", source_text("json_schema", schema))


def unmasked(language, text):
    return all(map(language.grammar.fork().accept_token, [*text.encode(), 256]))


def keys(required="", **properties):
    return {"type": "object", "properties": properties, "required": list(required)}


def text(**bounds):
    return STRING | bounds


# A schema, documents that the masks admit, and documents that they ban.
ENFORCED = [
    (text(pattern="^https://"), ["https://a.org/b", 'https://"\n'], ["http://", " https://"]),
    (text(pattern="a|^b$"), ["xax", "b"], ["bb", ""]),
    (text(pattern=r"^\d\w.$"), ["1aé"], ["٣aa", "1éa", "1a\r", "1a\u2028", "1aa\n"]),
    (text(pattern=r"^[\w-.]+\s{,1}$"), ["a-.\ufeff"], ["a\x85", "/"]),
    (text(pattern=r"^\p{L}[^]{[[&&]$"), ["é\n{[", "aa{&"], ["1a{["]),
    (text(pattern=r"\{\{.+}}]"), ["a{{b}}]"], ["{{b}"]),
    (text(pattern=r"^\<a[\>]\>\°[\é]\\<$"), ["<a>>°é\\<"], ["a>°é\\<"]),
    (text(pattern=r"^\ud83d\ude00[\uD83D\uDE01-\uD83D\uDE03]$"), ["😀😂"], ["😀😀", "a"]),
    (text(pattern="^a", minLength=2, maxLength=3), ["ab"], ["a", "abcd"]),
    (text(pattern="^(?!x)[a-z]+$"), ["ab"], ["A"]),
    ({"maxLength": 1}, ["a", 10, [1, 2]], ["ab"]),
    (text(format="date-time"), ["2024-02-29T10:00:00Z"], ["2023-02-29T10:00:00Z", "2024-01-01t10:00:00z"]),
    (DRAFT_4 | text(format="uuid"), ["0" * 8 + "-0000" * 3 + "-" + "0" * 12], ["0"]),
    (text(format="json-pointer"), ["", "/a~0"], ["a", "/~2"]),
    (text(format="uri-reference"), ["../a%20b"], ["a b"]),
    (text(format="uri-template"), ["/a/{b}"], ["{"]),
    (text(format="relative-json-pointer"), ["0#", "1/a"], ["/a"]),
    (text(format="unheard-of"), ["a"], [1]),
    (keys("ab", a=INTEGER), [{"a": 1, "b": [None]}], [{"a": 1}, {"a": 1, "b": 1, "c": 1}, {"b": 1, "a": 1}]),
    (keys(a=INTEGER) | {"additionalProperties": STRING}, [{"a": 1, "ab": ""}, {"b": ""}], [{"a": ""}, {"b": 1}]),
    (keys(a=INTEGER) | {"unevaluatedProperties": True}, [{"a": 1, "b": 2}], [{"a": ""}]),
    (keys(a=NULL) | {"patternProperties": {"^x-": INTEGER}}, [{"x-a": 1}], [{"x-a": ""}, {"b": 1}]),
    (keys(a=False, b=text(minLength=2, pattern="^a$"), c=NULL), [{"c": None}], [{"a": 1}, {"b": "a"}]),
    (keys(a=NULL, b=NULL, c=NULL) | {"minProperties": 2}, [{"a": None, "c": None}], [{"b": None}]),
    ({"type": "object", "maxProperties": 1}, [{}, {"a": {"b": 1, "c": 2}}], [{"a": 1, "b": 2}]),
    ({"type": "object", "propertyNames": {"maxLength": 1}}, [{"\n": 1}], [{"ab": 1}]),
    ({"allOf": [keys("a", a=INTEGER), keys(b=NULL)]}, [{"a": 1, "b": None}], [{"b": None}, {"a": 1, "c": 1}]),
    (
        {"allOf": [keys(a=keys(x=NULL)), keys(a=keys("y", y=NULL))]},
        [{"a": {"x": None, "y": None}}],
        [{"a": {"x": None}}, {"a": {"y": None, "z": None}}],
    ),
    (
        keys("k", k=STRING) | {"oneOf": [keys("a", k={"const": "a"}, a=NULL), keys("b", k={"const": "b"}, b=NULL)]},
        [{"k": "a", "a": None}, {"k": "b", "b": None}],
        [{"k": "a", "b": None}, {"k": "a", "a": None, "b": None}],
    ),
    (keys(a=NULL) | {"if": {"required": ["a"]}, "then": keys("b", b=NULL)}, [{"a": None, "b": None}], [{"c": 1}]),
    (keys(a=NULL) | {"dependentRequired": {"a": ["b"]}}, [{"a": None, "b": 1}], [{"c": 1}]),
    (
        {"allOf": [{"anyOf": [keys(**{f"a{n}": NULL}), keys(**{f"b{n}": NULL})]} for n in range(30)]},
        [{"a0": None, "b29": None}],
        [{"c": 1}],
    ),
    ({"items": [INTEGER, STRING]}, [[1, ""], [1], []], [["", 1], [1, "", 1]]),
    (DRAFT_7 | {"items": [INTEGER], "additionalItems": NULL}, [[1, None, None]], [[1, 1]]),
    ({"prefixItems": [INTEGER], "items": NULL, "minItems": 2, "maxItems": 3}, [[1, None]], [[1], [1, *[None] * 3]]),
    ({"type": "array", "minItems": 1, "maxItems": 2**63}, [[{"a": 1}, 2]], [[]]),
    ({"type": "integer", "minimum": 3, "exclusiveMinimum": True}, [4], [3]),
    ({"items": {"type": "number", "multipleOf": 0.25, "maximum": 2}}, [[0.75, -1, 2]], [[0.1], [2.25]]),
    (
        {"enum": [2**70 + 1, 1.0, "a", {"b": [1]}], "type": ["integer", "object"]},
        [2**70 + 1, 1, {"b": [1]}],
        [2**70, "a"],
    ),
    ({"anyOf": [{"const": [1, 2]}, {"items": INTEGER, "minItems": 3}]}, [[1, 2], [1, 23, 4]], [[1, 3]]),
    ({"$ref": "#/$defs/a b[é]", "$defs": {"a b[é]": INTEGER}, "maximum": 1}, [1], [2]),
    (DRAFT_7 | {"$ref": "#/definitions/a", "definitions": {"a": INTEGER}, "maximum": 1}, [2], [""]),
    (keys(a={"$ref": "#n", "required": ["b"]}, b=NULL) | {"$anchor": "n"}, [{"a": {"b": None}}], [{"a": {}}]),
    (
        keys(pattern={"const": {"pattern": "{"}}, const=text(pattern="^{")),
        [{"pattern": {"pattern": "{"}}],
        [{"const": ""}],
    ),
    (keys(**{'\x7f"/é\n': NULL}), [{'\x7f"/é\n': None}], [{"a": None}]),
    ({"description": "anything"}, [1, {"a": []}], []),
]


@pytest.mark.parametrize(("schema", "admitted", "banned"), ENFORCED)
def test_masks_enforce_a_schema(schema, admitted, banned):
    spelled = functools.partial(json.dumps, ensure_ascii=False)
    assert [each for each in admitted + banned if unmasked(language(schema), spelled(each))] == admitted
    assert all(language(schema).admits(spelled(each)) for each in admitted)


@pytest.mark.parametrize(
    ("schema", "good", "bad"),
    [
        (text(pattern="^(?!x)[a-z]+$"), "ab", "xb"),
        (text(pattern=r"^(a|b)\1$"), "aa", "ab"),
        (text(pattern=r"a\b"), "aé", "ab"),
        (DRAFT_4 | text(format="iri"), "a:é", "é"),
        (text(format="time"), "23:59:60Z", "10:00:60Z"),
        ({"oneOf": [INTEGER, {"type": "number"}]}, 0.5, 1),
        ({"not": INTEGER}, "", 1),
        ({"type": "array", "contains": NULL}, [None], [1]),
        ({"dependencies": {"a": ["b"]}}, {"b": 1}, {"a": 1}),
    ],
)
def test_what_masks_cannot_enforce_is_validated(schema, good, bad):
    texts = [json.dumps(each, ensure_ascii=False) for each in (good, bad)]
    assert [(unmasked(language(schema), each), language(schema).admits(each)) for each in texts] == [
        (True, True),
        (True, False),
    ]


def test_a_date_is_in_the_calendar():
    date = language(text(format="date"))
    for year, month, day in itertools.product([1900, 2000, 2020, 2023, 2096], range(14), [0, 1, 28, 29, 30, 31, 32]):
        try:
            real = bool(datetime.date(year, month, day))
        except ValueError:
            real = False
        spelled = f'"{year}-{month:02}-{day:02}"'
        assert unmasked(date, spelled) == date.admits(spelled) == real


@pytest.mark.parametrize(
    "wrap",
    [
        lambda schema: {"name": "a", "strict": True, "schema": schema},
        lambda schema: {"type": "json_schema", "name": "a", "schema": schema},
        lambda schema: {"response_format": {"type": "json_schema", "json_schema": {"name": "a", "schema": schema}}},
        lambda schema: {"format": {"type": "json_schema", "schema": schema}},
        lambda schema: {"type": "function", "function": {"name": "a", "description": "b", "parameters": schema}},
        lambda schema: {"name": "a", "description": "b", "input_schema": schema},
        lambda schema: {"type": "custom", "name": "a", "input_schema": schema},
        lambda schema: {"name": "string", "description": "b", "inputSchema": schema},
        lambda schema: {"guided_json": schema},
    ],
)
def test_an_api_requests_wrapper_is_taken_off(wrap):
    assert generate(*says("?7"), ["?"], json_schema=wrap(keys("a", a=NULL)))[0].text == '{"a": null}'


def test_a_wide_object_overflows_no_stack():
    assert unmasked(language(keys(**{f"k{n}": NULL for n in range(6000)})), '{"k5999": null}')


# The parts of a string's body, some of them not JSON.
PARTS = [*'aé😀\x7f\t\x00\n"\\', r"\t", r"\"", r"\\", r"\/", r"\u00E9", r"\ud83d\uDE00", r"\x"]


@settings(max_examples=400, deadline=None, derandomize=True)
@given(
    st.lists(st.sampled_from(PARTS), max_size=4), st.integers(0, 2), st.sampled_from([None, 0, 1, 2, 200, 2**31 - 3])
)
def test_a_bounded_string_admits_exactly_the_json_strings_of_its_length(parts, low, more):
    schema = text(minLength=low) | ({} if more is None else {"maxLength": low + more})
    spelled = '"' + "".join(parts) + '"'
    try:
        # Half a surrogate pair is no character, and cannot be encoded.
        fits = low <= len(json.loads(spelled).encode().decode()) <= schema.get("maxLength", 99)
    except ValueError:
        fits = False
    assert unmasked(language(schema), spelled) == fits


def random_schema(draw, depth=3):
    """Of the keywords that masks enforce in full."""
    if depth == 0 or draw.random() < 0.15:
        scalars = [text(maxLength=1), text(pattern="^a.?$"), {"type": "integer", "minimum": -3, "maximum": 12}]
        return draw.choice([*scalars, {"enum": [1, "a", None, [1]]}, {"type": ["null", "boolean"]}, False])
    inner = functools.partial(random_schema, draw, depth - 1)
    objects = keys(draw.sample("abc", draw.randint(0, 1)), **{key: inner() for key in draw.sample("abc", 2)})
    objects |= draw.choice([{}, {"minProperties": 1}, {"maxProperties": 1}, {"additionalProperties": False}])
    arrays = {
        "type": "array",
        "prefixItems": [inner()],
        "items": inner(),
        "minItems": draw.randint(0, 2),
        "maxItems": 3,
    }
    union = {"anyOf": [inner(), inner()]}
    return draw.choice([objects, objects, arrays, union, union | {"type": "object"}, {"allOf": [objects, union]}])


def random_output(language, draw):
    cursor, mask, written = Cursor(language.grammar), torch.zeros(1, 9, dtype=torch.int32), []
    while 256 not in written[-1:]:
        cursor.fill(mask, 0)
        words = mask[0].tolist()
        allowed = [token for token in range(257) if words[token // 32] >> token % 32 & 1]
        written.append(draw.choices(allowed, [30 if token in {*b'"]},', 256} else 1 for token in allowed])[0])
        cursor.accept(written[-1])
    return bytes(written[:-1]).decode()


def test_random_outputs_of_random_schemas_are_valid():
    draw, count = random.Random(0), 0
    for schema in (random_schema(draw) for _ in range(150)):
        try:
            own = language(schema)
        except ValueError as error:
            assert "no value fits" in str(error)
            continue
        for output in (random_output(own, draw) for _ in range(3)):
            assert jsonschema.Draft202012Validator(schema).is_valid(json.loads(output)), (schema, output)
            count += 1
    assert count > 200


ATOMS = r"a . \d \D \w \W \xb0 \u00e9 \. \\ \/ / \< \- \0 \012 \141 [\056-\061] \° [\é] \+"
ATOMS += r" [\^*+] [^a] []a] [^]a] [a-] [\d.] [^\W_] [\b] [[&~] { } ] # é"
LETTERS = "aAI1_°é.\\/<-\0\n\r\b^*+[]&~{}# "


@pytest.mark.filterwarnings("ignore::FutureWarning")
@pytest.mark.parametrize(
    "atom", [*ATOMS.split(), " ", "\n", "(?i:a)", "(?s:.)", "(?P<n>a|1)", "[ #]", r"\N{FULL STOP}"]
)
def test_a_regex_means_what_it_does_in_python(atom):
    for regex in (f"(?:{atom})", f"^{atom}{{,2}}C$", rf"\A1{atom}+?\Z|"):
        own = compiled("regex", regex)
        for letter in LETTERS:
            for output in (letter, letter * 2 + "C", "1" + letter, ""):
                expected = bool(re.fullmatch(regex, output, re.ASCII))
                assert unmasked(own, output) == own.admits(output) == expected, (regex, output)


@pytest.mark.parametrize(
    ("regex", "good", "bad"),
    [
        (r"\d{2}\xb0C", "21°C", "21\u0b0c"),
        (r"\p{L}[[:digit:]]\s\S", "é1\u2003a", "111a"),
        ("(?x) a [ ] b  # the end", "a b", "ab"),
        ("(a|aa)+b|a+", "a" * 200, "c"),
        ("(?a)(?#a word)\\w\\e", "a\x1b", "é\x1b"),
        ("", "", "a"),
    ],
)
def test_other_regexes(regex, good, bad):
    own = compiled("regex", regex)
    assert (unmasked(own, good), own.admits(good), unmasked(own, bad), own.admits(bad)) == (True, True, False, False)
