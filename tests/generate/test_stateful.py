"""Hybrid, recurrent and compressed models: the scores of a pass with no cache, whatever the drafts and neighbours."""

import contextlib
import functools
import itertools

import pytest
import torch
import transformers
from transformers.models.auto.modeling_auto import MODEL_FOR_CAUSAL_LM_MAPPING_NAMES

from tests.generate.models import (
    PLAIN,
    RECENT,
    VOCAB_SIZE,
    Free,
    RandomTrees,
    accepted,
    assert_scored_as_without_a_cache,
    model_logprobs,
    padded,
    tokens_of,
)
from tests.generate.test_architectures import SMALL, prompts_of
from torch_specops.decoding import DraftModel, architecture, generate
from torch_specops.decoding.architecture import Architecture
from torch_specops.decoding.draft_model import ModelDrafter
from torch_specops.integrations.transformers import custom_generate

SIZES = SMALL | {
    **dict.fromkeys(["linear_key_head_dim", "linear_value_head_dim", "linear_head_dim", "swa_head_dim"], 8),
    **dict.fromkeys(["mamba_d_state", "state_size", "ssm_state_size", "mamba_chunk_size", "chunk_size"], 8),
    **dict.fromkeys(["hc_lowrank", "o_lora_rank", "router_hidden_size", "adapter_rank", "block_size"], 8),
    **dict.fromkeys(["mamba_d_head", "mamba_head_dim", "index_head_dim", "shared_intermediate_size"], 16),
    **dict.fromkeys(["moe_shared_expert_intermediate_size", "shared_experts_intermediate_size"], 16),
    **dict.fromkeys(["linear_num_key_heads", "linear_num_value_heads", "linear_num_heads", "mamba_n_heads"], 4),
    **dict.fromkeys(["mamba_num_heads", "swa_num_attention_heads", "swa_num_key_value_heads", "index_topk"], 4),
    **dict.fromkeys(["sliding_window_size", "attention_window_size"], 3),
    **dict.fromkeys(["num_experts_per_token", "o_groups", "n_groups", "indexer_compress_ratio"], 2),
    # With few heads an indexer's scores tie at 0, and the pass's width decides which tokens it takes.
    **dict.fromkeys(["index_n_heads", "indexer_n_heads", "index_num_heads"], 24),
    "indexer_head_dim": 8,
    "indexer_budget": 4,
    "indexer_kv_heads": 1,
    "num_expert_group": 1,
    "mamba_d_ssm": 64,
    "unpadded_vocab_size": VOCAB_SIZE,
    "ngram_vocab_size_base": 50,
    "split_ngram_parts": 2,
    "ple_embed_dim": 32,
    # Padding would reach the state through these.
    **dict.fromkeys(["use_bias", "mamba_proj_bias", "conv_bias"], True),
}
LINEAR = {"layer_types": ["linear_attention", "full_attention"]}
OPTIONS = {
    "bamba": {"attn_layer_indices": [1]},
    "granitemoehybrid": LINEAR | {"position_embedding_type": "rope"},
    "jamba": {"attn_layer_period": 2, "attn_layer_offset": 1},
    "lfm2": {"layer_types": ["conv", "full_attention"]},
    "lfm2_moe": {"layer_types": ["conv", "full_attention"], "num_dense_layers": 1},
    "mamba2": {"num_heads": 8},
    "deepseek_v4": {"compress_rates": {"compressed_sparse_attention": 2, "heavily_compressed_attention": 4}},
    "inkling2_loop_text": {"loop_layer_index_start": 1, "loop_layer_index_end": 2, "n_layers_per_attn_res_block": 1},
    "kolibri1_1": {"head_dim": 16, "num_attention_heads": 24, "num_key_value_heads": 1, "index_pool_size": 8}
    | {"index_compression": 2, "index_num_local_tokens": 1, "index_num_sink_tokens": 1, "mlp_only_layers": []},
    "qwen4_exp_text": {"ple_layer_ids": [1]},
    "qwen4_moe_text": {"ple_layer_ids": [1]},
    "recurrent_gemma": {"num_hidden_layers": 3, "lru_width": 32},
    "xlstm": {"hidden_size": 128, "embedding_dim": 128, "num_heads": 2, "num_blocks": 2},
    "zamba": {"num_hidden_layers": 3, "layers_block_type": ["hybrid", "linear_attention", "hybrid"]},
    # Their scans clamp the time step, and their single steps do not: Nemotron-H's in older releases.
    "nemotron_h": {"time_step_min": 1e-9},
    "zamba2": {"layers_block_type": ["linear_attention", "hybrid"], "time_step_min": 1e-9},
    "zaya": {"num_experts_per_tok": 1},
}
# Their default configs do not show it.
ALSO_STATEFUL = ("lfm2", "lfm2_moe", "recurrent_gemma", "rwkv", "xlstm")
IN_CI = ("qwen3_next", "mamba", "lfm3", "kolibri1_1", "recurrent_gemma", "rwkv")
SAMPLED = {"max_tokens": 14, "temperature": 2.0, "seed": 0, "allowed_ids": [0, 1, 2]}


def stateful_model(kind):
    """A layer of each of its types."""
    default = transformers.AutoConfig.for_model(kind).get_text_config(decoder=True)
    known = default.to_dict()
    options = {name: value for name, value in SIZES.items() if name in known or name in default.attribute_map}
    if types := list(dict.fromkeys(known.get("layer_types") or ())):
        options["layer_types"] = types = types * (2 // len(types) or 1)
        options["num_hidden_layers"] = len(types)
    options |= OPTIONS.get(default.model_type, {})
    torch.manual_seed(0)
    model = transformers.AutoModelForCausalLM.from_config(type(default)(**options)).eval()
    # What starts as zero would hide a wrong state.
    for weight in model.parameters():
        if not weight.any():
            weight.data.normal_(std=0.3)
    return model


def is_stateful(kind):
    with contextlib.suppress(Exception):
        config = transformers.AutoConfig.for_model(kind).get_text_config(decoder=True)
        layers = {type(layer).__name__ for layer in transformers.DynamicCache(config=config).layers}
        return kind in ALSO_STATEFUL or bool(layers - architecture._PLAIN_LAYERS)


def check(kind, tokenizer):
    model, prompts = stateful_model(kind), prompts_of([1, 21, 6, 6])
    known, run = Architecture(model), functools.partial(generate, model, tokenizer, prompts)
    assert known.stateful
    plain = run(drafts=PLAIN, logprobs=True, prompt_logprobs=True, top_logprobs=2, **SAMPLED | {"seed": [0, 1, 2, 3]})
    assert_scored_as_without_a_cache(model, plain)
    for one, prompt in zip(plain, prompts, strict=True):
        expected = model_logprobs(model, prompt)[range(len(prompt) - 1), prompt[1:]].tolist()
        assert [entry.logprob for entry in one.prompt_logprobs[1:]] == pytest.approx(expected, abs=1e-3)
    run = functools.partial(run, logprobs=True, **SAMPLED | {"seed": [0, 1, 2, 3]})

    if known.takes_drafts:
        drafted = run(drafts=RandomTrees())
        assert 0 < accepted(drafted) < sum(one.num_drafted for one in drafted)
        assert_scored_as_without_a_cache(model, drafted)
        assert known.batches([1, 21], [9, 9]) == [[0, 1]]
        assert tokens_of(run(drafts=Free(model, 3))) == tokens_of(plain)
    else:
        with pytest.warns(UserWarning, match="cannot roll back the state of .*, so it decodes without drafts"):
            drafted = run()
        with pytest.raises(ValueError, match="cannot be a draft model"):
            DraftModel(model)
    assert tokens_of(drafted) == tokens_of(plain)

    if known.own_cache:
        with pytest.raises(ValueError, match="beam search cannot reorder"):
            generate(model, tokenizer, prompts, num_beams=2)
        return
    for one in generate(model, tokenizer, prompts[:3], num_beams=2, n_best=2, max_tokens=5, stop_ids=[]):
        for beam in one.beams:
            rows = model_logprobs(model, one.prompt_token_ids + beam.token_ids)[-6:-1]
            assert beam.score == pytest.approx(rows[range(5), beam.token_ids].mean().item(), abs=1e-3)


@pytest.mark.parametrize("kind", [kind for kind in IN_CI if kind in MODEL_FOR_CAUSAL_LM_MAPPING_NAMES])
def test_it_scores_as_without_a_cache(tiny, kind):
    check(kind, tiny[1])


@pytest.mark.long
@pytest.mark.parametrize("kind", [kind for kind in MODEL_FOR_CAUSAL_LM_MAPPING_NAMES if kind not in IN_CI])
def test_so_does_every_other(tiny, kind):
    if not is_stateful(kind):
        pytest.skip("it has a plain cache")
    check(kind, tiny[1])


needs_rollback = pytest.mark.skipif(not RECENT, reason="older releases record no states")


@needs_rollback
@pytest.mark.parametrize("kind", ["jamba", pytest.param("qwen4_text", marks=pytest.mark.long)])
def test_a_draft_model_rolls_back_and_catches_up(tiny, kind, monkeypatch):
    """It drafts for another model, and sits out some steps. Each chain must be its own cacheless greedy one."""
    small, chains, steps, propose = stateful_model(kind), [], itertools.count(), ModelDrafter.propose

    def now_and_then(self, batch, limits):
        idle = limits._replace(depths=[0] * len(limits.depths))
        drafts = propose(self, batch, idle if 4 < next(steps) < 24 else limits)
        rows = zip(batch.tokens, batch.lengths, drafts.tokens, strict=True)
        chains.extend((history[:length].tolist(), chain) for history, length, chain in rows)
        return drafts

    monkeypatch.setattr(ModelDrafter, "propose", now_and_then)
    drafts = Free(small, 3, num_children=1)
    ours = generate(*tiny, prompts_of([1, 9, 4]), drafts=drafts, max_tokens=36, allowed_ids=[0, 1, 2])
    assert 0 < accepted(ours) < sum(one.num_drafted for one in ours)
    for history, chain in (pair for pair in chains if pair[1]):
        assert model_logprobs(small, history + chain)[len(history) - 1 : -1, :3].argmax(1).tolist() == chain


@needs_rollback
def test_a_model_that_records_no_states_is_never_rolled_back(tiny, monkeypatch):
    monkeypatch.setattr(architecture, "_NO_ROLLBACK", ())
    with pytest.raises(ValueError, match="does not record its states"):
        generate(stateful_model("zaya"), tiny[1], prompts_of([5]), drafts=RandomTrees(), **SAMPLED)


@needs_rollback
def test_one_request_past_a_hybrid_draft_models_context_leaves_the_others_their_drafts(tiny):
    model, small = stateful_model("qwen3_next"), stateful_model("qwen3_next")
    small.config.max_position_embeddings = 24
    ours = generate(model, tiny[1], prompts_of([2, 20, 30]), drafts=Free(small, 3), **SAMPLED | {"max_tokens": 16})
    assert (ours[0].steps, ours[2].num_drafted) == (4, 0)


@pytest.mark.parametrize("kind", ["multimodal", "mamba", "rwkv"])
def test_custom_generate_returns_what_generate_returns(tiny, kind):
    if kind == "multimodal":
        vision = {"depth": 1, "hidden_size": 16, "intermediate_size": 16, "num_heads": 2, "out_hidden_size": 32}
        config = transformers.Qwen3_5Config(
            text_config=stateful_model("qwen3_5").config.to_dict(), vision_config=vision
        )
    model = (
        transformers.Qwen3_5ForConditionalGeneration(config).eval() if kind == "multimodal" else stateful_model(kind)
    )
    inputs = padded(tiny[1], ["abcabcab"]) | {"max_new_tokens": 9}
    drafts = RandomTrees() if Architecture(model).takes_drafts else PLAIN
    assert torch.equal(
        model.generate(**inputs, custom_generate=custom_generate, drafts=drafts), model.generate(**inputs)
    )
