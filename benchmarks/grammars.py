"""A grammar's masks from an automaton, against xgrammar's matcher."""

import json
import random
import statistics
from pathlib import Path

import torch
import xgrammar
from transformers import AutoTokenizer

from benchmarks.table import Table, median
from torch_specops import GrammarPool
from torch_specops.bench.timing import Contender, ratio, time_interleaved
from torch_specops.cli.generate_flags import DEFAULT_MODEL
from torch_specops.decoding.vocab import token_bytes
from torch_specops.integrations.xgrammar import automaton

VOCAB, REQUESTS, NODES, SCHEMAS, CPU = 128_256, 32, 16, 64, torch.device("cpu")


def wide_vocab(draw):
    tokenizer = AutoTokenizer.from_pretrained(DEFAULT_MODEL)
    pieces = list(token_bytes(tokenizer))
    known, short = set(pieces), [piece for piece in pieces if 0 < len(piece) <= 5]
    endings = [piece for piece in short if not piece.startswith(b" ")]
    while len(pieces) < VOCAB:
        if (piece := draw.choice(short) + draw.choice(endings)) not in known:
            known.add(piece)
            pieces.append(piece)
    return pieces, [tokenizer.eos_token_id]


def allowed_token(pool, state, draw):
    """Half of the time one that closes a string, or else no walk would leave its first. None at the end."""
    allowed = ((pool.bitmask[state, :, None] >> torch.arange(32)) & 1).flatten()
    allowed[pool.stop_ids] = 0
    tokens = allowed.nonzero().flatten()
    closing = tokens[pool.vocab_bytes[pool.vocab_offsets[tokens]] == ord('"')]
    tokens = closing if len(closing) and draw.random() < 0.5 else tokens
    return int(draw.choice(tokens)) if len(tokens) else None


def random_request(pool, state, matcher, draw):
    """Walks a few tokens into the output, and grows a tree there: (state, drafts, parents)."""

    def after(state, token):
        return int(pool.advance(torch.tensor([state]), torch.tensor([[token]])))

    for _ in range(draw.randrange(40)):
        token = allowed_token(pool, state, draw)
        if allowed_token(pool, after(state, token), draw) is not None:
            assert matcher.accept_token(token)
            state = after(state, token)
    states, drafts, parents = [state], [], []
    while len(drafts) < NODES:
        row = max(len(drafts) - draw.choice((0, 0, 1, 2, NODES)), 0)
        if (token := allowed_token(pool, states[row], draw)) is not None:
            states.append(after(states[row], token))
            drafts.append(token)
            parents.append(row - 1)
    return state, drafts, parents


def as_links(drafts, parents):
    """The first three arguments of `traverse_draft_tree`."""
    child, sibling = [-1] * (NODES + 1), [-1] * (NODES + 1)
    for node in reversed(range(NODES)):
        sibling[node + 1], child[parents[node] + 1] = child[parents[node] + 1], node + 1
    return torch.tensor(child), torch.tensor(sibling), torch.tensor([0, *drafts])


def against_matcher(path: Path) -> Table:
    draw, table = random.Random(0), Table("Masks for", "Ours, µs", "xgrammar, µs", "Ratio")
    schemas = [json.dumps(json.loads(line)["json_schema"]) for line in path.read_text().splitlines()]
    pieces, stop_ids = wide_vocab(draw)
    pool = GrammarPool(pieces, VOCAB, stop_ids, rows=16_384)
    info = xgrammar.TokenizerInfo(pieces, stop_token_ids=stop_ids)
    compiler = xgrammar.GrammarCompiler(info, max_threads=1, cache_enabled=False)

    def grammar_of(schema):
        return xgrammar.Grammar.from_json_schema(schema, any_whitespace=False)

    def row(name, times):
        table.add(name, median(times["ours"]), median(times["theirs"]), ratio(times["theirs"], times["ours"]))

    schemas = [schema for schema in schemas[: SCHEMAS + 8] if automaton(grammar_of(schema))][:SCHEMAS]
    batch = [grammar_of(schemas[index % len(schemas)]) for index in range(REQUESTS)]
    matchers = [xgrammar.GrammarMatcher(compiler.compile_grammar(grammar)) for grammar in batch]
    starts = [pool.add(automaton(grammar)).start for grammar in batch]
    requests = [random_request(pool, start, matcher, draw) for start, matcher in zip(starts, matchers, strict=True)]
    states, drafts, parents = map(torch.tensor, zip(*requests, strict=True))
    links = [as_links(*tree) for _, *tree in requests]
    masks = xgrammar.allocate_token_bitmask(REQUESTS * (NODES + 1), VOCAB).unflatten(0, (REQUESTS, -1))
    calls = list(zip(matchers, links, masks, strict=True))

    def theirs():
        for matcher, tree, own in calls:
            matcher.traverse_draft_tree(*tree, own)

    def ours():
        return pool.mask_rows(states, drafts, parents=parents)

    theirs()
    assert torch.equal(pool.bitmask[ours()], masks)
    row("a step", time_interleaved({"ours": Contender(ours), "theirs": Contender(theirs)}, CPU, seconds=2))

    times = {"ours": [], "theirs": []}
    for schema in schemas:
        contenders = {
            "ours": Contender(lambda schema=schema: pool.free(pool.add(automaton(grammar_of(schema))))),
            "theirs": Contender(lambda schema=schema: compiler.compile_grammar(grammar_of(schema))),
        }
        for name, own in time_interleaved(contenders, CPU, seconds=0, min_rounds=3, warm_up=False).items():
            times[name].append(statistics.median(own))
    row("a schema", times)
    return table
