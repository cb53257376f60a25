"""Thinking budgets, and grammars that start after the thinking."""

import re

import pytest

from tests.generate.models import EAGER, EOS, PLAIN, PROMPTS, Free, RandomTrees, accepted, padded, tokens_of
from tests.generate.scripted import Once, says
from torch_specops import GenerationError, Settings, generate
from torch_specops.integrations.transformers import custom_generate

# It thinks "abab..." for ever, and answers "ok".
RAMBLES = ("?<think>aba", "<|im_start|><think>", "</think>ok")


@pytest.mark.parametrize("options", [{"drafts": PLAIN}, {"drafts": EAGER}, {"num_beams": 2, "length_penalty": 0}])
@pytest.mark.parametrize(
    ("prompt", "budget", "text"),
    [
        ("?", 7, "<think>abababa</think>ok"),
        ("?", 0, "<think></think>ok"),
        ("<think>ab", 3, "a</think>ok"),
        ("<think>a</think>ok?", 2, "<think>ab</think>ok"),
        ("What is <think> for?<|im_start|>", 2, "<think>ab</think>ok"),
    ],
    ids=["opened by the model", "none", "opened in the prompt", "an earlier thought", "a mention in an earlier turn"],
)
def test_thinking_ends_at_its_budget(prompt, budget, text, options):
    (ours,) = generate(*says(*RAMBLES), [prompt], thinking_budget=budget, max_tokens=20, **options)
    assert (ours.text, ours.answer) == (text, "ok")


def test_custom_generate_takes_a_budget_and_a_grammar():
    model, tokenizer = says(*RAMBLES)
    options = {"custom_generate": custom_generate, "max_new_tokens": 7, "thinking_budget": 2, "choice": ["no"]}
    output = model.generate(**padded(tokenizer, ["?"]), stop_tokenizer=tokenizer, **options)
    assert tokenizer.decode(output[0]) == "?<think>ab</think>no<|endoftext|>"
    with pytest.raises(ValueError, match="needs stop_tokenizer"):
        model.generate(**padded(tokenizer, ["?"]), **options)
    with pytest.raises(ValueError, match="thinking needs stop_tokenizer"):
        model.generate(**padded(tokenizer, ["?"]), **options | {"choice": None, "thinking_markers": ([1], [2])})


def test_an_end_marker_of_several_tokens_is_forced_whole():
    (ours,) = generate(*says("?[aba", ">ok"), ["?"], thinking_budget=3, thinking_markers=("[", "</t>"), drafts=EAGER)
    assert (ours.text, ours.answer) == ("[aba</t>ok", "ok")


@pytest.mark.parametrize("parents", [None, [[-1, 0, 1]]], ids=["chain", "tree"])
def test_drafts_after_the_end_of_thinking_do_not_escape_the_grammar(parents):
    model, tokenizer = says("<think>ok</think>Sure", "{}", words=["ok", "Sure"])
    drafter, steps = Once([tokenizer.encode("ok</think>Sure")], parents), []

    class Source:
        k = 3

        def start(self, count, target):
            return drafter

    options = {"json_schema": {"type": "object"}, "thinking_markers": ("<think>", "</think>"), "drafts": Source()}
    (ours,) = generate(model, tokenizer, ["<think>"], on_step=lambda now: steps.append(now[0].text), **options)
    assert (steps[0], ours.answer, ours.from_draft[:3]) == ("ok</think>{", "{}", [True, True, False])


@pytest.mark.parametrize("markers", [("h", ":"), ([7], [13, 13, 14])], ids=["one token", "several"])
def test_no_drafts_change_a_text_with_thinking_and_a_grammar(tiny, markers):
    shared = {"temperature": 1.5, "max_tokens": 40, "thinking_markers": markers, "allowed_ids": [0, 1, 13, 14, 18]}
    each = [
        Settings(seed=seed, thinking_budget=budget, regex="(ab){2,4}" if seed % 3 else None, min_tokens=25, **shared)
        for seed, budget in enumerate([5, 9, 0, None, 12, 3])
    ]
    prompts = [f"ab:,ab::,abab{prompt}h" for prompt in ["a", "b", "c"] * 2]
    plain = generate(*tiny, prompts, settings=each, drafts=PLAIN)
    assert all(re.fullmatch("(ab){2,4}", one.answer) for one, own in zip(plain, each, strict=True) if own.regex)
    for drafts in (EAGER, RandomTrees()):
        drafted = generate(*tiny, prompts, settings=each, drafts=drafts)
        assert tokens_of(drafted) == tokens_of(plain)
        assert accepted(drafted) > 0


def test_a_template_that_closes_the_thinking_starts_the_grammar_at_once():
    options = {"thinking_budget": 4, "choice": ["no"], "chat": True}
    assert generate(*says(*RAMBLES), ["?"], **options)[0].text == "<think>abab</think>no"
    (ours,) = generate(*says(*RAMBLES), ["?"], chat_template_kwargs={"enable_thinking": False}, **options)
    assert (ours.text, ours.answer) == ("no", "no")


WAYS = [{"drafts": PLAIN}, {"drafts": EAGER}, {}, {"num_beams": 2, "length_penalty": 0}]


@pytest.mark.parametrize("options", WAYS)
@pytest.mark.parametrize("prompt", ["?", "<think>a</think>It is?", "<think>a</think>\n", "A <think>.<|im_start|>?"])
def test_a_grammar_holds_when_no_thought_is_open(prompt, options):
    (ours,) = generate(*says("?Sure", "\nSure", "?42", "\n4"), [prompt], thinking_budget=9, regex=r"\d\d", **options)
    assert (ours.text, ours.answer) == ("42", "42")


@pytest.mark.parametrize("options", WAYS[:3])
@pytest.mark.parametrize(
    ("script", "regex", "text"),
    [("?(*a)7", r"\(b\)|7", "(*a)7"), ("?(b)", r"\(b\)|7", "(b)"), ("?(b)", "7", "(*)7"), ("?7", r"\(b\)|7", "7")],
    ids=["a thought", "an answer that begins like one", "half a marker", "an answer"],
)
def test_a_start_marker_of_several_tokens_may_begin_like_the_answer(script, regex, text, options):
    settings = {"thinking_markers": ("(*", ")"), "regex": regex, **options}
    assert generate(*says(script, "*)"), ["?"], **settings)[0].text == text


def test_no_drafts_change_a_text_that_may_or_may_not_think(tiny):
    settings = {
        "temperature": 3.0,
        "seed": list(range(12)),
        "max_tokens": 16,
        "min_tokens": 12,
        "allowed_ids": [0, 1, 2, EOS],
    }
    settings |= {"thinking_markers": ("ab", "ca"), "thinking_budget": 4, "regex": "[ac]c[abc]?"}
    plain, drafted = (generate(*tiny, ["h"] * 12, drafts=drafts, **settings) for drafts in (PLAIN, RandomTrees()))
    assert tokens_of(drafted) == tokens_of(plain)
    assert {one.text.startswith("ab") for one in plain} == {False, True}
    assert all(re.fullmatch("[ac]c[abc]?", one.answer) for one in plain)


def test_an_output_that_never_reaches_its_grammar_is_an_error():
    with pytest.raises(GenerationError, match="prompt 1 stopped before the end marker"):
        generate(*says("?<think>a"), ["?"], thinking_budget=9, choice=["no"])


@pytest.mark.parametrize("prompt", ["?", "</think>"])
@pytest.mark.parametrize("block", [False, True])
def test_an_ending_that_is_forced_into_an_answer_fails_only_its_prompt(prompt, block):
    model, tokenizer = says("?a<think>x")
    each = [Settings(regex="a<think>x+", thinking_budget=1, max_tokens=5), Settings(choice=["abcdef"])]
    drafts = Free(model, block=True) if block else None
    with pytest.raises(GenerationError, match="prompt 1 cannot go on") as raised:
        generate(model, tokenizer, [prompt, "?"], settings=each, drafts=drafts)
    assert raised.value.completions[1].text == "abcdef"


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"thinking_budget": -1}, "thinking_budget must be between 0"),
        ({"thinking_budget": 1}, "cannot spell the thinking marker '<think>'"),
        ({"thinking_markers": "ab"}, "must be a list"),
        ({"thinking_markers": ("a", "")}, "a start and an end"),
        ({"thinking_markers": ("a", "a")}, "must not be or hold its end marker"),
        ({"thinking_markers": ("ab", "a")}, "must not be or hold its end marker"),
        ({"thinking_markers": ("a", [99])}, "token id in thinking_markers"),
        ({"thinking_markers": ("a", "b" * 257)}, "may have 256 tokens"),
    ],
)
def test_bad_settings_are_named(tiny, settings, message):
    with pytest.raises((TypeError, ValueError), match=message):
        generate(*tiny, PROMPTS, **settings)
