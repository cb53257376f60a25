"""An automaton in a pool gives the masks of xgrammar's matcher, bit for bit, on a real vocabulary."""

import json
import random

import pytest
import torch
import transformers
import xgrammar
from xgrammar import Grammar

from torch_specops import GrammarPool
from torch_specops.cli.generate_flags import DEFAULT_MODEL
from torch_specops.decoding.grammar import Cursor
from torch_specops.decoding.language import new_compiler
from torch_specops.decoding.thinking import Thinking
from torch_specops.decoding.vocab import token_bytes
from torch_specops.integrations.xgrammar import automaton

WORDS = ("a", "ab", "name", "né", "日本", "x y", "10")


def random_schema(draw, depth=0):
    kind = draw.choice(("object", "object", "array", "anyOf", *["leaf"] * 4 * depth))
    if kind == "object":
        keys = draw.sample(WORDS, draw.randint(1, 3))
        properties = {key: random_schema(draw, depth + 1) for key in keys}
        return {"type": "object", "properties": properties, "required": keys[draw.randint(0, 2) :]}
    if kind == "array":
        bounds = draw.choice(({}, {"minItems": 1}, {"minItems": 1, "maxItems": 3}))
        return {"type": "array", "items": random_schema(draw, depth + 1), **bounds}
    if kind == "anyOf":
        return {"anyOf": [random_schema(draw, depth + 1) for _ in range(2)]}
    return draw.choice(
        [
            *({"type": name} for name in ("string", "integer", "number", "boolean", "null")),
            {"enum": [*draw.sample(WORDS, 3), 1.5, 'q"\n']},
            {"type": "integer", "minimum": draw.randint(-300, 5), "maximum": draw.randint(5, 999)},
            {"type": "string", "minLength": 1, "maxLength": draw.randint(1, 5)},
            {"type": "string", "format": draw.choice(("date", "uuid", "ipv4"))},
            {"type": "string", "pattern": "^[a-f]{1,3}-\\d+$"},
        ]
    )


def random_regex(draw, depth=0):
    if depth > 1 or draw.random() < 0.3 * depth:
        return draw.choice((*WORDS, r"\d", "[a-e ]", "[^a-z]", ".", r"\w", "[à-ü]"))
    parts = [f"({random_regex(draw, depth + 1)}){draw.choice(('', '', '?', '*', '+', '{2}', '{1,3}'))}" for _ in "123"]
    return draw.choice(("", "", "|")).join(parts)


def random_ebnf(draw):
    """A rule calls those after it anywhere, and itself in last place."""
    names, rules = ["root", "a", "b", "c"], []
    for index, name in enumerate(names):
        atoms = [*(f'"{word}"' for word in WORDS), "[0-9]", "[A-Cà-ü]", '""', *names[index + 1 :] * 3]
        sequences = [
            " ".join(
                draw.choice(atoms) + draw.choice(("", "", "", "?", "*", "{2,3}")) for _ in range(draw.randint(1, 3))
            )
            for _ in range(draw.randint(1, 2))
        ]
        rules.append(f"{name} ::= " + " | ".join(sequences + [f'"," {name}'] * draw.randint(0, index > 0)))
    return "\n".join(rules)


def random_tag(draw):
    def tag(name):
        schema = {"type": "json_schema", "json_schema": random_schema(draw, 1)}
        content = draw.choice(
            (schema, schema, {"type": "regex", "pattern": random_regex(draw, 1)}, {"type": "any_text"})
        )
        return {"type": "tag", "begin": f"<{name}>", "content": content, "end": draw.choice(("</", "\n>"))}

    tags, flags = [tag("f"), tag("fg")], {name: draw.random() < 0.4 for name in ("at_least_one", "stop_after_first")}
    formats = (
        {"type": "triggered_tags", "triggers": ["<"], "tags": tags, **flags},
        {"type": "tags_with_separator", "separator": ", ", "tags": tags, **flags},
        {"type": "sequence", "elements": [tags[0], {"type": "const_string", "value": "né"}, tags[1]]},
    )
    return {"type": "structural_tag", "format": draw.choice(formats)}


KINDS = {
    "schema": lambda draw: Grammar.from_json_schema(
        json.dumps(random_schema(draw)), any_whitespace=draw.random() < 0.5
    ),
    "regex": lambda draw: Grammar.from_regex(random_regex(draw)),
    "ebnf": lambda draw: Grammar.from_ebnf(random_ebnf(draw)),
    "tag": lambda draw: Grammar.from_structural_tag(random_tag(draw)),
}


class Vocabulary:
    """It has special tokens, columns past the tokenizer's, and a stop id that has bytes."""

    def __init__(self):
        tokenizer = transformers.AutoTokenizer.from_pretrained(DEFAULT_MODEL)
        self.pieces = list(token_bytes(tokenizer))
        self.size, self.stop_ids = len(self.pieces) + 37, [tokenizer.eos_token_id, self.pieces.index(b"name")]
        self.lengths = torch.tensor([*map(len, self.pieces), *[0] * 37])
        self.into_tag = [token for token, piece in enumerate(self.pieces) if b'"<' in piece]
        self.marks = torch.tensor([*(piece[:1] in b'"<>,]}\n' for piece in self.pieces), *[False] * 37])
        # A stop id's bytes are hidden from xgrammar, which would let the output end wherever they fit.
        hidden = [b"" if token in self.stop_ids else piece for token, piece in enumerate(self.pieces)]
        self.compiler = new_compiler((*hidden, *[b""] * 37), tuple(self.stop_ids))

    def bits(self, mask):
        return ((mask[:, None] >> torch.arange(32, dtype=torch.int32)) & 1).flatten()[: self.size].bool()

    def pick(self, allowed, draw):
        """Mostly an allowed token, and often one that leaves free text."""
        choices = [allowed, allowed & (self.lengths < 3), *[allowed & self.marks] * 2, ~allowed][draw.randrange(5)]
        tokens = (choices if choices.any() else allowed).nonzero()
        return int(draw.choice(tokens)) if len(tokens) else 0


@pytest.fixture(scope="module")
def vocab():
    return Vocabulary()


def assert_same_masks(vocab, grammar, tables, draw, marker=(), steps=8, nodes=6, tagged=False):
    pool = GrammarPool(vocab.pieces, vocab.size, vocab.stop_ids, rows=len(tables.accepting) + 16, marker=marker)
    pool.add(automaton(Grammar.from_regex("x")))
    states = torch.tensor([pool.add(tables).after_thinking])
    thinking = Thinking([], list(marker), 0, opening=[]) if marker else None
    root, mask = Cursor(vocab.compiler.compile_grammar(grammar), thinking), torch.empty_like(pool.bitmask[:1])

    def allowed_by(cursor):
        cursor.fill(mask, 0)
        allowed = vocab.bits(mask[0])
        # Inside a string, xgrammar's mask assumes that JSON follows it. Its matcher knows that a tag can.
        for token in vocab.into_tag if tagged else ():
            allowed[token] = cursor._matcher.fork().accept_token(token)
        return allowed

    for _ in range(steps):
        # Each row's (cursor, mask, path). A dead row has no cursor.
        rows, drafts, parents = [(root, allowed_by(root), [])], [], []
        while len(drafts) < nodes:
            row = draw.choice([row for row, (cursor, *_) in enumerate(rows) if cursor][-2:])
            cursor, allowed, path = rows[row]
            token = draw.choice(marker) if marker and draw.random() < 0.6 else vocab.pick(allowed, draw)
            if allowed[token] and (cursor._starts[-1] is None or token not in vocab.stop_ids):
                (cursor := cursor.fork()).accept(token)
                rows.append((cursor, allowed_by(cursor), [*path, token]))
            else:
                rows.append((None, torch.zeros_like(allowed), []))
            drafts.append(token)
            parents.append(row - 1)
        ours = pool.mask_rows(states, torch.tensor([drafts]), parents=torch.tensor([parents]))[0].tolist()
        for state, (cursor, allowed, _) in zip(ours, rows, strict=True):
            assert torch.equal(vocab.bits(pool.bitmask[state]), allowed) if cursor else state == -2, str(grammar)
        root, _, path = max(rows, key=lambda row: len(row[2]))
        states = pool.advance(states, torch.tensor([[*path, -1]]))


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("seeds", [range(4), pytest.param(range(4, 35), marks=pytest.mark.long)], ids=["few", "many"])
def test_masks_equal_the_matchers(vocab, kind, seeds):
    fitting = 0
    for draw in map(random.Random, seeds):
        grammar = KINDS[kind](draw)
        if tables := automaton(grammar):
            assert_same_masks(vocab, grammar, tables, draw, tagged=kind == "tag")
            fitting += 1
    assert fitting >= 0.7 * len(seeds)


@pytest.mark.parametrize("marker", [[1], [70, 70, 1], [70, 71, 70, 1]], ids=str)
def test_masks_equal_the_matchers_after_thinking(vocab, marker):
    grammar = Grammar.from_regex("[a-z]+ [0-9]*")
    assert_same_masks(vocab, grammar, automaton(grammar), random.Random(0), marker, steps=30)


@pytest.mark.parametrize(
    ("rule", "least", "most"),
    [
        ('Regex("a{150,}")', 150, 400),
        ('Regex("a{3,200}")', 3, 200),
        ('"a"{130,140}', 130, 140),
        ('("a"?){150,200}', 0, 200),
    ],
)
def test_long_repeats_are_counted(rule, least, most):
    transitions, accepting = automaton(Grammar.from_ebnf(f"root ::= {rule}"))
    state, lengths = 0, []
    for length in range(401):
        lengths += [length] if state >= 0 and accepting[state] else []
        state = int(transitions[state, ord("a")]) if state >= 0 else state
    assert lengths == list(range(least, most + 1))


NEED_A_MATCHER = {
    "any JSON": Grammar.builtin_json_grammar,
    "brackets": lambda: Grammar.from_ebnf('root ::= "x" a\na ::= "(" a ")" | ""'),
    "left recursion": lambda: Grammar.from_ebnf('root ::= root "a" | "a"'),
    "a million states": lambda: Grammar.from_regex("[ab]*a[ab]{20}"),
    "a long string": lambda: Grammar.from_json_schema({"type": "string", "maxLength": 100_000}),
    "many keys": lambda: Grammar.from_json_schema({"properties": {f"k{i}": {"type": "integer"} for i in range(500)}}),
    "a token": lambda: Grammar.from_structural_tag({"type": "structural_tag", "format": {"type": "token", "token": 1}}),
    "a lazy rule": lambda: Grammar.from_lark('start: a "x"\na[lazy]: /.*b/'),
    "a budget": lambda: Grammar.from_lark('start: a "x"\na[max_tokens=3]: /[a-c]*/'),
}


@pytest.mark.parametrize("name", NEED_A_MATCHER)
def test_a_grammar_that_needs_a_matcher_has_no_automaton(name):
    assert automaton(NEED_A_MATCHER[name]()) is None


def test_the_limit_of_states_is_exact():
    grammar = Grammar.from_regex("abc")
    assert len(automaton(grammar, max_states=4).accepting) == 4 and automaton(grammar, max_states=3) is None


def test_what_cannot_be_read_is_refused(monkeypatch):
    with pytest.raises(TypeError, match=r"must be an xgrammar\.Grammar"):
        automaton("a|b")
    monkeypatch.setattr(xgrammar, "get_serialization_version", lambda: "v19")
    with pytest.raises(RuntimeError, match="v19, and only v18"):
        automaton(Grammar.from_regex("a"))


def test_a_long_choice_is_given_up_before_it_is_compiled(monkeypatch):
    grammar = Grammar.from_ebnf("root ::= " + " | ".join(f'"city number {i}"' for i in range(20_000)))
    monkeypatch.setattr(xgrammar.GrammarCompiler, "compile_grammar", lambda *_: pytest.fail("it was compiled"))
    assert automaton(grammar) is None
