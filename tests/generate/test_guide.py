"""Drafts that know the grammar: they save passes, never change a text, and cost a short request little."""

import json

import pytest
import torch
import xgrammar

from tests.generate.models import PLAIN
from tests.generate.scripted import says
from torch_specops import Settings, TreePolicy, generate
from torch_specops.automata import automaton
from torch_specops.decoding import guide
from torch_specops.guesses import Speller, automaton_guesses

KEY = "unforgettable_key"


def schema(value):
    return {"type": "object", "properties": {KEY: value, "z": {"const": "ABCDEFGH"}}, "required": [KEY, "z"]}


GRAMMARS = {
    "schema": {"json_schema": schema({"type": "boolean"})},
    "regex": {"regex": KEY + r"-\d-ABCDEFGH"},
    "choice": {"choice": [f"{KEY} is the first", f"{KEY} was the second"]},
    "ebnf": {"ebnf": f'root ::= "{KEY}" ("x" | "y") "ABCDEFGH"'},
    "a stack": {"ebnf": f'root ::= "{KEY}" nest "ABCDEFGH"\nnest ::= "x" | "(" nest ")"'},
    "a free value": {"json_schema": schema({})},
    "a long string": {"json_schema": schema({"type": "string", "maxLength": 900})},
    "a long pattern": {"json_schema": schema({"type": "string", "pattern": "^[a-z]{1,900}$"})},
    "merged": {"json_schema": {"allOf": [{"required": ["z"]}, schema({"type": "boolean"})]}},
    "a long repeat": {"regex": KEY + r"\d{1,9000}-ABCDEFGH"},
}


@pytest.fixture(scope="module")
def talker():
    return says(' "v",', "1-", "x")


@pytest.fixture
def attempts(monkeypatch):
    """The most states of each automaton that was asked for."""
    asked = []

    def counted(grammar, max_states):
        asked.append(max_states)
        return automaton(grammar, max_states=max_states)

    monkeypatch.setattr(guide, "automaton", counted)
    return asked


@pytest.mark.parametrize("temperature", [0.0, 0.3])
@pytest.mark.parametrize("name", GRAMMARS)
def test_forced_text_takes_few_passes_and_is_plain_decodings(name, temperature, talker):
    settings = {**GRAMMARS[name], "temperature": temperature, "seed": 3, "max_tokens": 60}
    [plain], [guided] = (generate(*talker, ["?"], **settings, drafts=drafts) for drafts in (PLAIN, None))
    assert guided.token_ids == plain.token_ids
    assert guided.steps <= plain.steps - len(KEY)


def test_a_guide_starts_after_thinking():
    talker = says("?hm</think>")
    [done] = generate(*talker, ["<think>?"], regex=KEY, thinking_markers=("<think>", "</think>"))
    assert (done.text, done.steps) == ("hm</think>" + KEY, 4)


def test_a_guide_starts_when_the_model_does_not_think():
    [done] = generate(*says("?u"), ["?"], regex=KEY, thinking_markers=("<think>", "</think>"))
    assert (done.text, done.steps) == (KEY, 2)


def test_a_guide_prints_no_warning_about_what_it_leaves_out(talker, capfd):
    merged = {"allOf": [schema({"type": "number", "multipleOf": 0.5}), {"required": ["z"]}]}
    generate(*talker, ["?"] * 2, settings=[Settings(json_schema=merged, max_tokens=9), Settings(regex=r"\Aa\ b\Z")])
    assert capfd.readouterr().err == ""


def test_a_batch_mixes_grammars_and_builds_each_once(talker, attempts):
    settings = [Settings(regex=regex, max_tokens=40) for regex in ("ab", None, KEY, KEY.upper(), KEY)]
    done = generate(*talker, ["?"] * 5, settings=settings, drafts=TreePolicy(draft_cost=0, token_cost=0, entries=64))
    assert [(each.text, each.steps) for each in done] == [("ab", 1), ("", 1), (KEY, 1), (KEY.upper(), 1), (KEY, 1)]
    assert len(attempts) == 3


def test_an_output_that_leaves_its_guide_goes_on():
    ebnf = f'root ::= "{KEY}" nest "!"\nnest ::= "x" | "(" nest ")" | "[" nest "]"'
    [done] = generate(*says("y([x"), ["?"], ebnf=ebnf)
    assert done.text == KEY + "([x])!"
    assert done.steps < 10


def test_a_short_request_does_not_wait_for_a_large_guide(talker, attempts):
    generate(*talker, ["?"], choice=[f"{number:x}" for number in range(2000)])
    generate(*talker, ["?"], regex=KEY, max_tokens=1)
    generate(*talker, ["?"], regex=KEY, drafts=PLAIN)
    assert attempts == []


def test_a_large_guide_comes_once_the_passes_have_paid_for_it(talker, attempts):
    text = "".join(chr(97 + number * number * 7 // 11 % 26) + str(number) for number in range(200))
    [done] = generate(*talker, ["?"], choice=[text], max_tokens=300)
    assert (done.text, attempts) == (text[:300], [512, 512, 4096])
    assert done.steps < 20


def test_an_unknown_xgrammar_costs_only_drafts(talker, monkeypatch):
    monkeypatch.setattr(xgrammar, "get_serialization_version", lambda: "v0")
    assert generate(*talker, ["?"], regex="abc")[0].text == "abc"


def test_a_value_is_copied_from_the_prompt_though_it_is_spelled_otherwise():
    talker = says('"Zurich"', words=[" Zurich"])
    [unnamed], [named] = (generate(*talker, [text], regex='"[^"]+"') for text in ("In", "In Zurich"))
    assert named.text == unnamed.text == '"Zurich"'
    assert named.steps < unnamed.steps - 1


def test_a_state_guesses_the_tokenizers_own_spelling_of_each_choice():
    tokens = [*(bytes([byte]) for byte in range(256)), b"bc", b"ab", b'":']
    rule = f'root ::= ("abc" | "bc") {json.dumps(chr(34) + ":")} [0-9]+ ","'
    transitions = automaton(xgrammar.Grammar.from_ebnf(rule)).transitions
    guesses = automaton_guesses(transitions, Speller(tokens))

    def after(text):
        state = 0
        for byte in text:
            state = transitions[state, byte]
        return {tokens[word % 2**20]: word >> 20 for word in guesses[state, 1:].tolist() if word}

    # "ab" is longer, but "bc" merges first.
    assert after(b"") == {b"a": 20, b"bc": 20}
    assert [after(text) for text in (b"bc", b'bc":', b'bc":7')] == [{b'":': 2000}, {}, {b",": 5}]


@pytest.mark.parametrize("transitions", [torch.zeros(2, 255), torch.zeros(256), torch.ones(1, 256)])
def test_guesses_refuse_a_table_that_is_no_automaton(transitions):
    with pytest.raises(ValueError, match="transitions must"):
        automaton_guesses(transitions.int(), Speller([b"a"]))
