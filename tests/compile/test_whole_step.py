"""The ops inside torch.compile and torch.export."""

import re

import pytest
import torch
from torch._dynamo.testing import CompileCounterWithBackend
from torch._inductor.utils import run_and_get_code
from torch.export import Dim
from torch.utils import _pytree as pytree

import torch_specops as specops
from tests.ops.calls import as_tensors, strings
from tests.ops.catalogue import VALID

VOCAB, WIDTH = 301, 97


@pytest.mark.parametrize("op", VALID)
def test_opcheck(op):
    overload, args = getattr(torch.ops.specops, op).default, as_tensors(VALID[op], "cpu")
    positional = tuple(args.pop(a.name) for a in overload._schema.arguments if not a.kwarg_only)
    assert set(torch.library.opcheck(overload, positional, args).values()) == {"SUCCESS"}


class Step(torch.nn.Module):
    """One decoding step through every op but beam search's."""

    def forward(self, t, state):
        logits, cu_rows, drafts, history = t["logits"], t["cu_rows"], t["drafts"], (t["tokens"], t["lengths"])
        masks, stops = (t["bitmask"], t["mask_starts"]), (t["num_generated"], t["min_tokens"])
        context = (logits, cu_rows, *history, t["prompt_lengths"], drafts)
        text = {name: t[name] for name in ("stop_bytes", "stop_lengths", "vocab_bytes", "vocab_offsets")}
        layout = specops.tree_layout(drafts, t["parents"])
        predicted = specops.token_logprobs(logits, cu_rows, layout.depths, 8)[2:]
        specops.update_draft_table_(t["table"], *history, drafts, *predicted, parents=t["parents"])
        grown = specops.tree_propose(
            t["table"], *history, drafts.shape[1], temperature=t["temperature"], seeds=t["seeds"]
        )
        depths = layout.depths.flatten()
        children = specops.sample_drafts(logits, cu_rows, depths, t["temperature"], t["seeds"], t["lengths"])
        chances = children.child_logprobs.view(drafts.shape[0], -1)[:, 1:]
        children += specops.select_drafts(drafts, t["parents"], chances, drafts.shape[1], budget=t["min_tokens"][:1])
        fused = specops.decode_step_(
            logits,
            cu_rows,
            drafts,
            specops.History(*history, t["prompt_lengths"]),
            specops.Sampling(t["temperature"], t["seeds"], top_p=t["top_p"]),
            specops.Stops(t["min_tokens"], t["max_tokens"], t["stop_ids"], **text),
            specops.Controls(repetition=t["temperature"] + 1, bitmask=masks[0], mask_starts=masks[1]),
            parents=t["parents"],
            top_n=2,
            processed_logprobs=True,
        )
        specops.apply_grammar_bitmask_(logits, cu_rows, *masks)
        specops.apply_allowed_tokens_(logits, cu_rows, t["allowed"])
        specops.apply_logit_bias_(logits, cu_rows, t["stop_ids"], t["bias"])
        specops.apply_penalties_(*context, repetition=t["temperature"] + 1, parents=t["parents"])
        specops.apply_bad_words_(*context, t["word_tokens"], t["word_offsets"])
        markers = t["stop_ids"][:, :0], t["allowed"][:, :1].clamp(0, 1)
        specops.apply_thinking_budget_(logits, cu_rows, *history, drafts, t["max_tokens"], t["lengths"], *markers)
        specops.apply_min_tokens_(logits, cu_rows, *stops, t["stop_ids"])
        specops.apply_top_k_top_p_(logits, cu_rows, t["temperature"], top_p=t["top_p"])
        limit = specops.grammar_reject_drafts(drafts, drafts, *masks)
        invalid = specops.grammar_invalid_drafts(cu_rows, limit, logits.shape[0])
        new = specops.verify_drafts(
            logits, cu_rows, drafts, t["temperature"], t["seeds"], t["lengths"], num_acceptable=limit
        )
        pruned = specops.grammar_prune_drafts(drafts, drafts, *masks, parents=t["parents"])
        tree = specops.verify_tree(logits, cu_rows, pruned, t["parents"], t["temperature"], t["seeds"], t["lengths"])
        on_path = specops.token_logprobs(
            logits, cu_rows, tree.new_tokens, 0, path=tree.path, temperature=t["temperature"]
        )
        stop = specops.check_stop(
            *new[:2], *stops, t["max_tokens"], t["stop_ids"], **text, tokens=history[0], lengths=history[1]
        )
        scored = specops.token_logprobs(logits, cu_rows, new.new_tokens, 2, num_tokens=stop.num_kept)
        computed, blocks = t["lengths"] - 1, t["allowed"][:, :30] + 41 * t["seeds"][:, None]
        fed = specops.prepare_inputs(*history, computed, drafts, blocks, 2, logits.shape[0], parents=t["parents"])
        cache = t["seeds"].repeat(41 * 4).cumsum(0).view(-1, 2, 2)
        kept = specops.commit_inputs_(cache.unbind(2), computed, *fed[2:4], fed.cu_rows, tree.path)
        specops.commit_states_([t["allowed"][:, 30:]], [fed.positions.long()], kept.kept, kept.cu_kept)
        specops.append_tokens_(*history, new.new_tokens, stop.num_kept)
        proposal = specops.ngram_propose(*history, 1, 3, drafts.shape[1], latest=True, drafts_per_match=2.0)
        state = state.replace(drafts=proposal.drafts).filter(torch.where(stop.reason == 0, state.ids, -1))
        vocab, transitions = (t["vocab_bytes"], t["vocab_offsets"]), (torch.arange(512).view(2, 256) + 1) % 3 - 1
        bitmask = specops.automaton_masks(transitions, transitions[:, 0] == 0, *vocab, t["stop_ids"][0])
        states = specops.follow_automaton(transitions, t["seeds"] % 2, drafts, *vocab, parents=t["parents"])
        results = *layout, *grown, *children, *fused, *tree, *on_path, *new, *stop, *scored, *fed, *kept
        return *results, invalid, cache, bitmask, states, state


def inputs(batch, k):
    """No two dimensions are equal by chance, since the compiler would give them one symbol."""
    generator, rows = torch.Generator().manual_seed(batch), batch * (k + 1)

    def each(value):
        return torch.full((batch,), value)

    logits = torch.randn(rows, VOCAB, generator=generator)
    logits[:, :4] += 9 * torch.rand(rows, 4, generator=generator)
    tensors = {
        "logits": logits,
        "cu_rows": torch.arange(batch + 1) * (k + 1),
        "drafts": logits.argmax(1).view(batch, k + 1)[:, :k].clone(),
        "parents": (torch.arange(k) // 2 * 2 - 2).clamp(min=-1).repeat(batch, 1),
        "tokens": torch.randint(4, (batch, WIDTH), generator=generator),
        "bitmask": torch.full((rows, 10), -3, dtype=torch.int32),
        "mask_starts": torch.arange(batch) * (k + 1),
        "allowed": torch.arange(41).repeat(batch, 1),
        "stop_ids": torch.tensor([[3]] * batch),
        "table": specops.new_draft_table(59),
        "bias": torch.ones(batch, 1),
        "seeds": torch.arange(batch),
        "temperature": torch.linspace(0, 1, batch),
        "top_p": each(0.9),
        "lengths": each(20),
        "prompt_lengths": each(18),
        "num_generated": each(2),
        "min_tokens": each(3),
        "max_tokens": each(50),
        **specops.pack_bad_words([[[0] * 43]] * batch)._asdict(),
        **strings([["2" * 47]] * batch, [b"%d" % token for token in range(VOCAB)]),
    }
    return tensors, specops.SpecInfo(
        torch.arange(batch), hidden=torch.randn(batch, 53, generator=generator), unset=None
    )


def assert_equals_eager(step, batch, k):
    eager_inputs, compiled_inputs = inputs(batch, k), inputs(batch, k)
    expected, actual = Step()(*eager_inputs), step(*compiled_inputs)
    assert not torch.equal(eager_inputs[0]["lengths"], inputs(batch, k)[0]["lengths"])
    leaves = pytree.tree_leaves((actual, compiled_inputs)), pytree.tree_leaves((expected, eager_inputs))
    torch.testing.assert_close(*leaves, rtol=0, atol=0)


def test_whole_step_compiles_once_equals_eager_and_copies_no_logits(monkeypatch):
    seen, run = set(), specops._C.run

    def spy(op, args, *rest):
        seen.update([args["logits"].data_ptr()] if "logits" in args else [])
        return run(op, args, *rest)

    counter = CompileCounterWithBackend("inductor")
    step = torch.compile(Step(), fullgraph=True, dynamic=True, backend=counter)
    _, [code] = run_and_get_code(step, *inputs(5, 3))
    assert set(re.findall(r"torch\.ops\.specops(?:_views)?\.(\w+)", code)) == set(VALID) - {"beam_candidates"}
    for batch, k in [(5, 3), (2, 2), (7, 2), (3, 6), (33, 9)]:
        assert_equals_eager(step, batch, k)
    monkeypatch.setattr(specops._C, "run", spy)
    tensors, state = inputs(4, 4)
    step(tensors, state)
    assert seen == {tensors["logits"].data_ptr()}
    assert counter.frame_count == 1


def test_whole_step_survives_export_save_and_load(tmp_path):
    example = inputs(5, 3)
    shapes, by_draft = torch.export.ShapesCollection(), {id(example[0][name]) for name in ("drafts", "parents")}
    for tensor in pytree.tree_leaves(example):
        shapes[tensor] = {0: Dim.DYNAMIC, 1: Dim.DYNAMIC} if id(tensor) in by_draft else {0: Dim.AUTO}
    program = torch.export.export(Step(), example, dynamic_shapes=shapes)
    torch.export.save(program, tmp_path / "step.pt2")
    for candidate in (program, program.run_decompositions(), torch.export.load(tmp_path / "step.pt2")):
        for batch, k in [(5, 3), (7, 2)]:
            assert_equals_eager(candidate.module(), batch, k)


@pytest.mark.parametrize("dynamic", [False, True])
@pytest.mark.parametrize(
    "changes",
    [
        {"stop_ids": torch.zeros(3, 2).int()},
        {"min_tokens": torch.zeros(2)},
        {"logits": torch.zeros(1, 4).expand(5, 4)},
        {"logits": torch.zeros(5, 4, requires_grad=True)},
    ],
    ids=["shape", "dtype", "expanded", "gradient"],
)
def test_the_eager_message_comes_at_trace_time(changes, dynamic):
    args = {**as_tensors(VALID["apply_min_tokens_"], "cpu"), **changes}
    with pytest.raises((ValueError, TypeError)) as eager:
        specops.apply_min_tokens_(**args)
    counter = CompileCounterWithBackend("eager")
    with pytest.raises(Exception, match=re.escape(str(eager.value))):
        torch.compile(specops.apply_min_tokens_, fullgraph=True, dynamic=dynamic, backend=counter)(**args)
    assert counter.frame_count == 0
