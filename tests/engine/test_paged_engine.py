"""examples/paged_engine.py gives plain decoding's tokens, eagerly and as one graph."""

import dataclasses

import pytest
import torch
import transformers
from torch._dynamo.utils import counters

import torch_specops as specops
from examples.paged_engine import Engine, Limits, Request
from tests.engine.plain import TIGHT, last_logits_of, plainly, random_requests, served
from tests.generate.models import EOS, VOCAB_SIZE, tiny_model, tiny_tokenizer
from torch_specops.decoding.vocab import token_bytes
from torch_specops.integrations.xgrammar import Grammars, JsonSchema


def assert_plain_tokens(model, stop_ids, limits, requests, compiled):
    engine, moved = Engine(model, stop_ids, limits), []
    torch.compiler.reset()
    counters.clear()
    iterate = engine.compiled() if compiled else engine.iterate

    def watched():
        before = engine.history.lengths.clone()
        iterate()
        moved.append(int((engine.history.lengths - before).max()))

    assert served(engine, requests, watched) == [plainly(last_logits_of(model), one, stop_ids) for one in requests]
    assert max(moved) > 2, "no path of drafts was accepted"
    assert sorted(engine.free_blocks) == list(range(limits.blocks))
    assert counters["stats"]["unique_graphs"] == compiled


@pytest.mark.parametrize("compiled", [False, True])
def test_a_tiny_model(compiled, device):
    assert_plain_tokens(tiny_model().to(device), [EOS], TIGHT, random_requests(24, VOCAB_SIZE), compiled)


@pytest.mark.parametrize(
    "changes",
    [{"inputs": 1}, {"chunk": 1}, {"block_size": 1, "blocks": 60}, {"draft_budget": 0}, {"drafts": 0}],
    ids=str,
)
def test_the_smallest_limits(changes):
    model, requests = tiny_model(), random_requests(4, VOCAB_SIZE, seed=1)
    engine = Engine(model, [EOS], dataclasses.replace(TIGHT, **changes))
    assert served(engine, requests, engine.iterate) == [plainly(last_logits_of(model), one, [EOS]) for one in requests]


@pytest.mark.parametrize("compiled", [False, pytest.param(True, marks=pytest.mark.long)])
def test_the_real_model(compiled):
    name = "HuggingFaceTB/SmolLM2-135M-Instruct"
    tokenizer = transformers.AutoTokenizer.from_pretrained(name)
    model = transformers.AutoModelForCausalLM.from_pretrained(name, dtype=torch.float32)
    texts = ["red green blue, red green blue, red green blue, red", "The capital of France is"]
    requests = [Request(tokenizer(text).input_ids, 10, 0.8 * seed, seed) for seed, text in enumerate(texts)]
    limits = Limits(requests=2, length=32, inputs=16, chunk=8, drafts=4, blocks=6)
    assert_plain_tokens(model, [tokenizer.eos_token_id], limits, requests, compiled)


def test_an_iteration_reads_no_tensor():
    """A meta tensor has no values, so any read on the host raises."""
    with torch.no_grad():
        Engine(tiny_model().to("meta"), [EOS], TIGHT).iterate()


def test_a_request_that_cannot_be_sampled_ends_alone():
    model, requests = tiny_model(), [Request([1, 2], 9), Request([3, 4, 5], 9)]
    engine = Engine(model, [], TIGHT)

    def spoil_first_row(module, args, logits):
        return logits.index_fill(0, torch.tensor([0]), torch.nan) if engine.ended[0] == 0 else logits

    expected = plainly(last_logits_of(model), requests[1], [])
    model.lm_head.register_forward_hook(spoil_first_row)
    assert served(engine, requests, engine.iterate) == [([], specops.Status.NOT_FINITE), expected]


@pytest.mark.parametrize(
    "request_", [Request([], 4), Request([1], 0), Request([1] * 40, 9), Request([1], 4, schema="{}")]
)
def test_a_request_that_cannot_be_served_is_refused(request_):
    engine = Engine(tiny_model(), [EOS], TIGHT)
    with pytest.raises(ValueError, match="request 1 needs"):
        next(engine.serve([Request([1], 2), request_], engine.iterate))


SCHEMAS = [
    '{"type": "object", "properties": {"a": {"type": "string"}, "b": {"type": "integer"}}, "required": ["a", "b"]}',
    '{"type": "array", "items": {"enum": ["bad", "cafe"]}, "minItems": 2}',
    None,
]


@pytest.mark.parametrize("compiled", [False, pytest.param(True, marks=pytest.mark.long)])
def test_each_request_keeps_to_its_own_schema(compiled, device):
    """Plain decoding under xgrammar's matcher gives the same tokens. The pool holds one of the schemas at a time."""
    model, pieces = tiny_model().to(device), token_bytes(tiny_tokenizer())
    requests = [dataclasses.replace(one, schema=SCHEMAS[one.seed % 3]) for one in random_requests(9, VOCAB_SIZE)]
    rows = max(one.grammar_states for one in requests)
    engine = Engine(model, [EOS], dataclasses.replace(TIGHT, grammar_states=rows), pieces)

    def expected(request):
        def masked(text):
            logits = last_logits_of(model)(text).cpu()
            grammars = Grammars(grammar, 1)
            grammars.advance([0], [text[len(request.prompt) :].tolist()])
            specops.apply_grammar_bitmask_(logits, torch.tensor([0, 1]), *grammars.fill_masks([[]])[1:])
            return logits

        grammar = request.schema and JsonSchema(request.schema, pieces, VOCAB_SIZE, [EOS]).grammar
        return plainly(masked if grammar else last_logits_of(model), request, [EOS])

    torch.compiler.reset()
    counters.clear()
    assert served(engine, requests, engine.compiled() if compiled else engine.iterate) == list(map(expected, requests))
    assert engine.pool.free_rows == rows and counters["stats"]["unique_graphs"] == compiled
