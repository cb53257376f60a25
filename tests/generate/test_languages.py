"""Schemas, regexes, choices and EBNF: what they admit, what is refused, and what a misfit does to the batch."""

import functools
import json
import pickle
import re

import pytest
import torch

from tests.generate.models import EAGER, PLAIN, PROMPTS, RandomTrees, padded, tokens_of
from tests.generate.scripted import says
from torch_specops import GenerationError, Settings, generate
from torch_specops.decoding.grammar import Cursor
from torch_specops.integrations.transformers import custom_generate
from torch_specops.integrations.xgrammar import Grammars, JsonSchema

BYTES = [*(bytes([byte]) for byte in range(256)), b""]
PAIR = {"type": "array", "items": {"enum": [1, 2]}, "minItems": 2, "maxItems": 2, "uniqueItems": True}


def test_a_model_that_wants_a_tab_escapes_it():
    (ours,) = generate(*says('?"a\t', 'a\\t"'), ["?"], json_schema={"type": "string", "maxLength": 3})
    assert json.loads(ours.text) == "a\t"


@pytest.mark.parametrize(
    ("grammar", "pattern"),
    [
        ({"regex": "[ab]{3,9}:(01)+h"}, "[ab]{3,9}:(01)+h"),
        ({"choice": ['"a"', "[b]", "[b] c"]}, r'"a"|\[b\]( c)?'),
        ({"ebnf": 'root ::= "[" item ("," item){2,4} "]"\nitem ::= "a" | "10"'}, r"\[(a|10)(,(a|10)){2,4}\]"),
    ],
    ids=["regex", "choice", "ebnf"],
)
def test_each_kind_of_grammar_holds_under_drafts_trees_beams_and_custom_generate(tiny, grammar, pattern):
    sampling = {"temperature": 2.0, "seed": 1, **grammar}
    plain = generate(*tiny, PROMPTS, drafts=PLAIN, **sampling)
    for drafts in (EAGER, RandomTrees()):
        assert tokens_of(generate(*tiny, PROMPTS, drafts=drafts, **sampling)) == tokens_of(plain)
    beams = generate(*tiny, PROMPTS[:1], num_beams=2, n_best=2, length_penalty=0, **grammar)[0].beams
    assert all(re.fullmatch(pattern, one.text) for one in [*plain, *beams])
    options = {"custom_generate": custom_generate, "stop_tokenizer": tiny[1], "max_new_tokens": 99, **grammar}
    output = tiny[0].generate(**padded(tiny[1], ["h"]), **options)
    assert re.fullmatch(pattern, tiny[1].decode(output[0, 1:], skip_special_tokens=True))


def test_a_choice_is_text_whatever_it_holds():
    option = 'a" | "b\\\n\x1b\0\x7f😀'
    assert generate(*says(), ["?"], choice=[option])[0].text == option


def test_one_output_that_breaks_its_schema_spares_the_others():
    model, tokenizer = says()
    twice, (one, two) = Settings(json_schema=PAIR, logit_bias={tokenizer.encode("1")[0]: 9}), tokenizer.encode("12")
    different = Settings(json_schema=PAIR, frequency_penalty=9, logit_bias={one: 2, two: 1})
    stuck = Settings(choice=["ab"], bad_words=["b"])
    with pytest.raises(GenerationError, match=r"prompt 2: .*`uniqueItems`.*; 1 more failed") as raised:
        generate(model, tokenizer, ["?"] * 4, settings=[different, twice, stuck, Settings(regex="x{9}")])
    results = pickle.loads(pickle.dumps(raised.value)).completions
    assert [(one.text, one.finish_reason) for one in results] == [
        ("[1, 2]", "stop"),
        ("[1, 1]", "error"),
        ("a", "error"),
        ("x" * 9, "stop"),
    ]
    assert results[2].error == "prompt 3 cannot go on: the grammar and the bans together leave no token"


def test_a_search_drops_the_hypotheses_that_break_the_schema():
    (ours,) = generate(*says("[1", " 1"), ["?"], json_schema=PAIR, num_beams=4, n_best=3)
    assert sorted(beam.text for beam in ours.beams) == ["[1, 2]", "[2, 1]"]
    assert (ours.text, ours.error) == (ours.beams[0].text, None)
    with pytest.raises(GenerationError, match=r"prompt 1: .*`uniqueItems`"):
        generate(*says(), ["?"], json_schema=PAIR, num_beams=2, bad_words=["2"])


def nested(depth):
    return functools.reduce(lambda inner, _: {"type": "array", "items": inner}, range(depth - 1), {"type": "null"})


def chained(length, link):
    links = {str(index): link({"$ref": f"#/$defs/{index + 1}"}) for index in range(length)}
    return {"$defs": links | {str(length): {}}, "$ref": "#/$defs/0"}


def holding_itself():
    schema = {}
    schema["anyOf"] = [schema, schema]
    return schema


@pytest.mark.parametrize(
    ("grammar", "message"),
    [
        ({"json_schema": {"anyOf": [{"$ref": "#"}, {"type": "null"}]}}, "refers to itself"),
        ({"json_schema": {"items": {"$ref": "#/$defs/a"}, "$defs": {"a": {"not": {"$ref": "#/items"}}}}}, "to itself"),
        ({"json_schema": {"$schema": 4}}, r"\$schema must be a string"),
        ({"json_schema": {"items": {"$schema": 4}}}, r"at \$\.items.*not of type"),
        ({"json_schema": {"items": {"$ref": "other.json"}}}, "refers to other.json, which is not inside it"),
        ({"json_schema": nested(65)}, "nested more than 64 deep"),
        ({"json_schema": nested(900)}, "nested more than 64 deep"),
        ({"json_schema": "[" * 100_000}, "nested more than 64 deep"),
        ({"json_schema": holding_itself()}, "more than 30,000 values"),
        ({"json_schema": chained(70, lambda link: link)}, "over 64 deep"),
        ({"json_schema": chained(20, lambda link: {"anyOf": [link, link]})}, "30,000 wide"),
        ({"json_schema": {"enum": {1, 2}}}, "holds a set"),
        ({"json_schema": [1]}, "must be a JSON object"),
        ({"json_schema": {"const": float("nan")}}, "not JSON compliant"),
        ({"regex": "(?=a)"}, "regex cannot be used.*look-ahead"),
        ({"regex": r"a\hb"}, "unrecognized escape"),
        ({"regex": r"(a)\1"}, "backreferences are not"),
        ({"regex": r"a\Zb"}, "anchor that is not at an end"),
        ({"regex": "((a{1000}){1000}){1000}"}, "repeats multiply"),
        ({"regex": r"\ba"}, "word boundary"),
        *(({"regex": regex}, "possessive") for regex in ("C++", "a?+a", "[ab]*+a", "a{1,2}+a")),
        ({"regex": "(" * 300 + ")" * 300}, "nested"),
        ({"json_schema": {"$ref": "#/x", "x": {"pattern": 4}}}, '4 is not of type "string"'),
        ({"json_schema": {"age": "integer"}}, "'age' is no keyword"),
        ({"json_schema": {"title": "string", "age": "integer"}}, "'age' is no keyword"),
        ({"json_schema": {"name": "a", "strict": True, "schema": {"age": "integer"}}}, "'age' is no keyword"),
        ({"json_schema": {"id": "integer", "title": "string"}}, "only names types"),
        ({"json_schema": {"name": "string", "format": "string"}}, "'name' is no keyword"),
        ({"json_schema": {"name": {"type": "string"}, "format": {"type": "string"}}}, "'name' is no keyword"),
        ({"json_schema": {"model": "a", "format": "json"}}, "'model' is no keyword"),
        ({"json_schema": {"type": "json_object"}}, r"at \$\.type"),
        ({"json_schema": {"type": "object", "required": ["a"], "properties": {"a": {"$ref": "#"}}}}, "no value fits"),
        ({"json_schema": {"properties": dict.fromkeys(map(str, range(20_000)), True)}}, "20,000 rules"),
        ({"json_schema": {"allOf": [{"minimum": n} for n in range(1001)]}}, "1,000 subschemas"),
        ({"json_schema": "{“type”: 1}"}, "column 2.*left double quotation mark"),
        ({"ebnf": 'a ::= "é"\r\nroot ::= "é" “a”'}, "line 2.*left double quotation mark"),
        ({"ebnf": 'root ::=\xa0"a"'}, "line 1.*no-break space"),
        ({"regex": "a" * (2**20 + 1)}, "longer than 1,048,576 bytes"),
        ({"regex": re.compile("a")}, "regex must be a string"),
        ({"ebnf": 'start ::= "a"'}, "EBNF grammar cannot be used.*root"),
        ({"ebnf": 'root ::= "a"\n' * 10_001}, "more than 10,000 rules"),
        ({"choice": []}, "at least one text"),
        ({"ebnf": 'root ::= "a\0b"'}, "null character"),
        ({"choice": ["a"], "regex": "a"}, "only one grammar"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_broken_or_hostile_grammar_is_refused(tiny, grammar, message):
    with pytest.raises((TypeError, ValueError), match=message):
        generate(*tiny, ["a"], **grammar)


@pytest.mark.parametrize("schema", [nested(64), {"type": "array", "items": {"$ref": "#"}}], ids=["deep", "recursive"])
def test_a_schema_within_the_limits_works(schema):
    assert generate(*says("?[]"), ["?"], json_schema=schema)[0].text == "[]"


def test_a_choice_may_be_long_or_empty():
    options = [f"city number {number}" for number in range(30_000)]
    assert generate(*says("r 7"), ["?"], choice=options)[0].text == "city number 7"
    assert generate(*says(), ["?"], choice=["a", ""])[0].text == ""


def test_like_places_in_two_branches_of_a_tree_get_their_own_masks():
    schema = {"properties": {"a": {"type": "integer"}, "b": {"type": "integer"}}}
    grammar = JsonSchema(schema, BYTES, len(BYTES), [256]).grammar
    first, second = b'{"a": 1', b'{"b": 1'
    cursor, masks = Cursor(grammar), torch.zeros(2, 9, dtype=torch.int32)
    for row, text in enumerate([first, second]):
        for byte in text:
            cursor.accept(byte)
        cursor.fill(masks, row)
        cursor.rollback(len(text))
    assert [bool(mask[ord(",") // 32] >> ord(",") % 32 & 1) for mask in masks] == [True, False]


def test_forced_text_may_be_split_into_any_tokens():
    grammar = JsonSchema({"const": True}, [b"true", b"t", b"tr", b"rue", b"", b""], 6, [5]).grammar
    assert Grammars(grammar, 1).fill_masks([[1, 3, 5]]).bitmask.flatten().tolist()[:3] == [0b111, 0b1000, 0b100000]


def test_a_stop_id_spells_no_part_of_a_grammar():
    model, tokenizer = says("?12.5", ".7")
    (ours,) = generate(model, tokenizer, ["?"], regex=r"\d+\.\d", stop_ids=tokenizer.encode("5"))
    assert (ours.text, ours.finish_reason) == ("12.7", "stop")


@pytest.mark.parametrize(("text", "step"), [("19.99", 0.01), ("0.07", 0.01), ("1e999", 0.5), ("3.0", 3)])
def test_numbers_are_validated_as_decimals(text, step):
    JsonSchema({"type": "number", "multipleOf": step}, BYTES, len(BYTES), [256]).check(text)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("0.075", "0.075 is not a multiple of 0.01"),
        ("1e9999", "4,000 digits"),
        ("1e" + "9" * 30, "cannot be validated"),
    ],
)
def test_a_number_that_does_not_fit_is_named(text, message):
    with pytest.raises(ValueError, match=message):
        JsonSchema({"type": "number", "multipleOf": 0.01}, BYTES, len(BYTES), [256]).check(text)
