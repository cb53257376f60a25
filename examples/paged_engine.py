"""A small serving engine for Llama-like models: a paged cache, continuous batching, chunked prefill, tree drafts
and a JSON schema for each request.

    python examples/paged_engine.py "Name three rivers." "Write a haiku about rain."

One iteration, model included, is one graph of fixed shapes that never reads a tensor on the host. Every few
iterations the host collects the requests that have ended, and gives their slots and blocks to waiting ones.
"""

import argparse
import functools
import math
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

import torch_specops as specops
from torch_specops.integrations.xgrammar import Automaton, automaton, token_bytes


@dataclass
class Request:
    prompt: list[int]
    max_tokens: int = 64
    temperature: float = 0.0
    seed: int = 0
    schema: str | None = None

    @functools.cached_property
    def automaton(self) -> Automaton | None:
        from xgrammar import Grammar

        return automaton(Grammar.from_json_schema(self.schema, any_whitespace=False))

    @property
    def grammar_states(self) -> float:
        return 0 if not self.schema else len(self.automaton.accepting) if self.automaton else math.inf


@dataclass
class Limits:
    requests: int = 4
    length: int = 512
    inputs: int = 64  # The size of every forward pass.
    chunk: int = 32  # The most that one request gets of it.
    drafts: int = 8  # For one request.
    draft_budget: int = 24  # For the batch.
    blocks: int = 64
    block_size: int = 16
    grammar_states: int = 1024  # For the batch.


class PagedLlama:
    """A transformers model's weights, run on a flat batch of inputs over a paged cache."""

    def __init__(self, model: Any, limits: Limits) -> None:
        self.body, self.head, self.head_dim = model.model, model.lm_head, model.model.layers[0].self_attn.head_dim
        # The spare last block takes the padding's entries, whose cache slot is -1.
        shape = limits.blocks + 1, limits.block_size, 2, model.config.num_key_value_heads, self.head_dim
        self.caches = [torch.zeros(shape, dtype=model.dtype, device=model.device) for _ in self.body.layers]

    def __call__(self, inputs: specops.PassInputs, visible: Tensor) -> Tensor:
        hidden = self.body.embed_tokens(inputs.input_ids)
        cos, sin = (part[0, :, None] for part in self.body.rotary_emb(hidden, inputs.positions[None]))
        for layer, cache in zip(self.body.layers, self.caches, strict=True):
            attention, normed = layer.self_attn, layer.input_layernorm(hidden)
            q, k, v = (
                projection(normed).unflatten(1, (-1, self.head_dim))
                for projection in (attention.q_proj, attention.k_proj, attention.v_proj)
            )
            q, k = (x * cos + torch.cat([-x.chunk(2, -1)[1], x.chunk(2, -1)[0]], -1) * sin for x in (q, k))
            hidden = hidden + attention.o_proj(attend(q, k, v, cache, inputs.cache_slots, visible))
            hidden = hidden + layer.mlp(layer.post_attention_layernorm(hidden))
        return self.body.norm(hidden)


def attend(q: Tensor, k: Tensor, v: Tensor, cache: Tensor, cache_slots: Tensor, visible: Tensor) -> Tensor:
    """Stands in for a paged-attention kernel: every input attends to the whole cache, under a mask."""
    block_size = cache.shape[1]
    cache[cache_slots // block_size, cache_slots % block_size] = torch.stack([k, v], 1)
    keys, values = cache.flatten(0, 1).permute(1, 2, 0, 3)[:, None]
    attended = torch.nn.functional.scaled_dot_product_attention(
        q.transpose(0, 1)[None], keys, values, visible, enable_gqa=True
    )
    return attended[0].transpose(0, 1).flatten(1)


def visible_slots(
    inputs: specops.PassInputs, tree_mask: Tensor, lengths: Tensor, block_table: Tensor, limits: Limits
) -> Tensor:
    """The attention mask [inputs, cache slots]: an input sees its history so far, and its ancestors in the tree."""
    index = torch.arange(block_table.shape[1] * limits.block_size, device=lengths.device)
    node = index - lengths[inputs.requests, None] + 1
    ancestors = tree_mask[inputs.requests, inputs.nodes].gather(1, node.clamp(0, tree_mask.shape[1] - 1))
    in_tree = (inputs.nodes[:, None] > 0) & (node < tree_mask.shape[1]) & ancestors
    sees = ((node <= 0) & (index <= inputs.positions[:, None])) | in_tree
    blocks = block_table[inputs.requests].repeat_interleave(limits.block_size, 1)
    # What an input does not see goes to the spare block, which is all that padding sees.
    padding, spare = inputs.requests[:, None] < 0, limits.blocks * limits.block_size
    slots = torch.where(sees & ~padding, blocks * limits.block_size + index % limits.block_size, spare)
    visible = padding.new_zeros(len(slots), spare + limits.block_size).scatter(1, slots, True)
    return visible & (padding | (torch.arange(visible.shape[1], device=lengths.device) < spare))


class Engine:
    """All state is tensors with a row for each slot, and they never move."""

    def __init__(self, model: Any, stop_ids: Sequence[int], limits: Limits, token_bytes: Sequence[bytes] = ()) -> None:
        self.model, self.limits, self.free_blocks = PagedLlama(model, limits), limits, list(range(limits.blocks))

        def state(*shape: int, value: float = 0, dtype: torch.dtype = torch.int32) -> Tensor:
            return torch.full((limits.requests, *shape), value, dtype=dtype, device=model.device)

        self.history = specops.History(state(limits.length), lengths=state(), prompt_lengths=state())
        self.sampling = specops.Sampling(state(dtype=torch.float32), seeds=state(dtype=torch.int64))
        self.stops = specops.Stops(
            state(), state(), specops.pack_token_ids([stop_ids] * limits.requests).to(model.device)
        )
        self.computed, self.ended = state(), state(value=specops.StopReason.LENGTH)  # An empty slot has ended.
        self.block_table = state(self.blocks_for(limits.length), value=-1)
        self.any_token = state(limits.drafts + 1)
        self.draft_table = specops.new_draft_table(device=model.device)
        self.draft_budget = torch.tensor([limits.draft_budget], device=model.device)
        vocab = token_bytes, model.lm_head.out_features, stop_ids
        self.pool = specops.GrammarPool(*vocab, rows=limits.grammar_states, device=model.device)
        self.states, self.grammars = state(value=-1), dict[int, specops.PooledGrammar]()

    def iterate(self) -> None:
        self.verify(*self.draft())

    def draft(self) -> tuple[Tensor, Tensor]:
        """A tree for each request, cut to the nodes that are worth most to the whole batch."""
        k, (tokens, lengths, *_), (temperature, seeds, *_) = self.limits.drafts, self.history, self.sampling
        depth, guide = torch.where(self.ended == 0, k, 0), self.pool.guide(self.states)
        tree = specops.tree_propose(
            self.draft_table, tokens, lengths, k, temperature=temperature, seeds=seeds, max_depth=depth, **guide
        )
        chosen = specops.select_drafts(tree.drafts, tree.parents, tree.chances, k, budget=self.draft_budget)
        return chosen.drafts, chosen.parents

    def verify(self, drafts: Tensor, parents: Tensor) -> tuple[Tensor, specops.Committed]:
        """Lay out the pass, run the model, learn from it, sample and commit. A draft head goes on from the results."""
        limits, (tokens, lengths, *_) = self.limits, self.history
        inputs = specops.prepare_inputs(
            *(tokens, lengths, self.computed, drafts, self.block_table, limits.block_size, limits.inputs),
            parents=parents,
            max_inputs=torch.full_like(lengths, limits.chunk),
            ended=self.ended,
        )
        visible = visible_slots(inputs, specops.tree_layout(drafts, parents).mask, lengths, self.block_table, limits)
        hidden = self.model(inputs, visible)
        logits = self.model.head(hidden[inputs.logit_rows])

        top = specops.token_logprobs(logits, inputs.cu_rows, self.any_token, 8)
        specops.update_draft_table_(
            self.draft_table, tokens, lengths, drafts, top.top_ids, top.top_logprobs, parents=parents
        )
        step = specops.decode_step_(
            *(logits, inputs.cu_rows, drafts, self.history, self.sampling, self.stops),
            specops.Controls(bitmask=self.pool.bitmask),
            mask_rows=self.pool.mask_rows(self.states, drafts, parents=parents),
            parents=parents,
            ended=self.ended,
        )
        self.states.copy_(self.pool.advance(self.states, step.new_tokens))
        return hidden, specops.commit_inputs_(
            self.model.caches, self.computed, inputs.cache_slots, inputs.cu_inputs, inputs.cu_rows, step.path
        )

    def compiled(self) -> Callable[[], None]:
        """On a GPU the graph is captured too. Call it before any request is admitted: warming up is an iteration."""
        iterate = torch.compile(self.iterate, fullgraph=True, dynamic=False)
        if not self.computed.is_cuda:
            return iterate
        with torch.no_grad():
            iterate()
            with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
                iterate()
        return graph.replay

    def blocks_for(self, length: int) -> int:
        return -(-(length + self.limits.drafts) // self.limits.block_size)

    def admit(self, slot: int, request: Request) -> bool:
        """Takes all the blocks that the request can need, so that none is ever preempted."""
        length = len(request.prompt)
        needed = self.blocks_for(length + request.max_tokens)
        if needed > len(self.free_blocks) or request.grammar_states > self.pool.free_rows:
            return False
        if request.schema:
            self.grammars[slot] = self.pool.add(request.automaton)
            self.states[slot] = self.grammars[slot].start
        self.block_table[slot, :needed] = torch.tensor([self.free_blocks.pop() for _ in range(needed)])
        self.history.tokens[slot, :length] = torch.tensor(request.prompt)
        self.history.lengths[slot] = self.history.prompt_lengths[slot] = length
        self.sampling.temperature[slot], self.sampling.seeds[slot] = request.temperature, request.seed
        self.stops.max_tokens[slot], self.computed[slot], self.ended[slot] = request.max_tokens, 0, 0
        return True

    def release(self, slot: int) -> list[int]:
        self.free_blocks += [block for block in self.block_table[slot].tolist() if block >= 0]
        self.block_table[slot] = self.states[slot] = -1
        if slot in self.grammars:
            self.pool.free(self.grammars.pop(slot))
        return self.history.tokens[slot, self.history.prompt_lengths[slot] : self.history.lengths[slot]].tolist()

    @torch.no_grad()
    def serve(
        self, requests: Sequence[Request], iterate: Callable[[], None], every: int = 4
    ) -> Iterator[tuple[int, list[int], specops.StopReason | specops.Status]]:
        """Yields (the request's index, its tokens, why it ended) as each one ends."""
        room = min(self.limits.length, self.limits.blocks * self.limits.block_size - self.limits.drafts)
        for index, request in enumerate(requests):
            if not request.prompt or not 0 < request.max_tokens <= room - len(request.prompt):
                raise ValueError(f"request {index} needs a prompt and max_tokens that come to at most {room} tokens")
            if request.grammar_states > self.limits.grammar_states:
                raise ValueError(f"request {index} needs a schema that fits in {self.limits.grammar_states} states")
        waiting, running = deque(range(len(requests))), dict[int, int]()
        while waiting or running:
            for slot in range(self.limits.requests):
                if waiting and slot not in running and self.admit(slot, requests[waiting[0]]):
                    running[slot] = waiting.popleft()
            for _ in range(every):
                iterate()
            for slot, code in enumerate(self.ended.tolist()):
                if code and slot in running:
                    why = specops.StopReason(code) if code > 0 else specops.Status(-code)
                    yield running.pop(slot), self.release(slot), why


def main() -> None:
    from transformers import AutoModelForCausalLM, AutoTokenizer

    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("prompts", nargs="+")
    parser.add_argument("--schema", help="a JSON schema that every answer must fit")
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M-Instruct")
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--eager", action="store_true", help="skip compilation, which takes minutes on a CPU")
    args = parser.parse_args()
    tokenizer = AutoTokenizer.from_pretrained(args.model)
    model = AutoModelForCausalLM.from_pretrained(args.model, dtype=torch.float32).to(args.device)
    chats = [[{"role": "user", "content": prompt}] for prompt in args.prompts]
    prompts = tokenizer.apply_chat_template(chats, add_generation_prompt=True)["input_ids"]
    requests = [Request(prompt, schema=args.schema) for prompt in prompts]
    engine = Engine(model, [tokenizer.eos_token_id], Limits(), token_bytes(tokenizer))
    for index, tokens, why in engine.serve(requests, engine.iterate if args.eager else engine.compiled()):
        print(f"{args.prompts[index]} ({why.name})\n{tokenizer.decode(tokens, skip_special_tokens=True)}\n")


if __name__ == "__main__":
    main()
