"""The example engine with an EAGLE-like head, which reads the target's hidden states and the next tokens."""

import pytest
import torch
from torch.nn.functional import scaled_dot_product_attention

import torch_specops as specops
from examples.paged_engine import Engine, attend, visible_slots
from tests.engine.plain import TIGHT, last_logits_of, plainly, random_requests, served
from tests.generate.models import EOS, VOCAB_SIZE, tiny_model


class HeadEngine(Engine):
    """The head has two attention layers, so the second one's cache shows what the first one saw."""

    def __init__(self, model, limits):
        super().__init__(model, [EOS], limits)
        width, self.target = model.config.hidden_size, model
        self.mix, self.qkv = torch.randn(2 * width, width) / 8, torch.randn(2, width, 3 * width) / 6
        self.head_caches = list(torch.zeros(2, limits.blocks + 1, limits.block_size, 2, 1, width))
        self.head_computed, self.checked = torch.zeros_like(self.computed), 0
        self.guesses = torch.full((limits.requests, limits.drafts), -1, dtype=torch.int32)

    def run_head(self, token_ids, hidden, attention):
        x = torch.cat([self.model.body.embed_tokens(token_ids), hidden], 1) @ self.mix
        for layer, qkv in enumerate(self.qkv):
            x = x + attention(layer, *(x @ qkv)[:, None].chunk(3, 2))
        return x

    def iterate(self):
        roots = torch.full_like(self.guesses, -1)
        hidden, committed = self.verify(self.guesses, roots)
        limits, none = self.limits, roots[:, :0]
        inputs = specops.prepare_inputs(
            *(self.history.tokens, self.computed, self.head_computed, none, self.block_table),
            *(limits.block_size, limits.inputs),
            shift=1,
        )
        visible = visible_slots(inputs, specops.tree_layout(none, none).mask, self.computed, self.block_table, limits)

        def paged(layer, *qkv):
            return attend(*qkv, self.head_caches[layer], inputs.cache_slots, visible)

        output = self.run_head(inputs.input_ids, hidden[committed.kept], paged)
        last = specops.commit_inputs_(
            self.head_caches, self.head_computed, inputs.cache_slots, inputs.cu_inputs, inputs.cu_rows, None
        ).last
        self.guesses.copy_(self.model.head(output[last]).topk(limits.drafts).indices)

    def admit(self, slot, request):
        self.head_computed[slot] = 0
        return super().admit(slot, request)

    def release(self, slot):
        count, entries = int(self.computed[slot]), []
        text = self.history.tokens[slot, : count + 1]

        def dense(layer, q, k, v):
            entries.append(torch.stack([k, v], 1))
            return scaled_dot_product_attention(q[:, 0], k[:, 0], v[:, 0], is_causal=True)

        self.run_head(text[1:], self.target.model(text[None, :-1]).last_hidden_state[0], dense)
        cached = [cache[self.block_table[slot]].flatten(0, 1)[:count] for cache in self.head_caches]
        torch.testing.assert_close(cached, entries, rtol=1e-3, atol=1e-3)
        assert self.head_computed[slot] == count == self.history.lengths[slot] - 1
        self.checked += 1
        return super().release(slot)


@pytest.mark.parametrize("compiled", [False, pytest.param(True, marks=pytest.mark.long)])
def test_the_heads_cache_equals_a_dense_recomputation(compiled):
    model, requests = tiny_model(), random_requests(12, VOCAB_SIZE)
    engine = HeadEngine(model, TIGHT)
    results = served(engine, requests, engine.compiled() if compiled else engine.iterate)
    assert results == [plainly(last_logits_of(model), one, [EOS]) for one in requests]
    assert engine.checked == len(requests)
