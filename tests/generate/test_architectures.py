"""Windows, rotary schemes and long prompts: transformers' tokens, whatever the drafts and the neighbours."""

import pytest
import torch
import transformers
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves
from transformers.models.auto.modeling_auto import MODEL_FOR_CAUSAL_LM_MAPPING_NAMES

from tests.generate.models import (
    EAGER,
    EOS,
    PLAIN,
    PROMPTS,
    THREE_TOKENS,
    VOCAB_SIZE,
    RandomTrees,
    accepted,
    assert_scored_as_without_a_cache,
    differs_before_5_27,
    model_logprobs,
    tiny_model,
    tokens_of,
)
from torch_specops.decoding import generate
from torch_specops.decoding import model as cached_model
from torch_specops.decoding.architecture import Architecture
from torch_specops.decoding.model import CachedModel

HYBRID = {"sliding_window": 3, "layer_types": ["sliding_attention", "full_attention"]}
EXPERTS = {"num_local_experts": 2, "num_experts_per_tok": 2}
WINDOWS = {
    "mistral": {"sliding_window": 3},
    "phi3": {"sliding_window": 5},
    "gemma2": HYBRID,
    "gemma3_text": HYBRID,
    "gpt_oss": HYBRID | EXPERTS,
    "gpt_neo": {"attention_types": [[["global", "local"], 1]], "window_size": 3},
    "llama4_text": {"attention_chunk_size": 4, "no_rope_layers": [1, 0], "floor_scale": 4, "intermediate_size_mlp": 8}
    | EXPERTS,
}
LONGROPE = {"rope_type": "longrope", "short_factor": [1.0] * 4, "long_factor": [2.0, 3.0, 5.0, 8.0], "factor": 4.0}
SWITCH = {"original_max_position_embeddings": 16}
SCHEMES = {
    "phi3": ("phi3", {"max_position_embeddings": 64, "rope_parameters": LONGROPE, **SWITCH}),
    "phi3-window": ("phi3", {"max_position_embeddings": 64, "rope_parameters": LONGROPE, "sliding_window": 5} | SWITCH),
    "longrope": ("llama", {"max_position_embeddings": 64, "rope_parameters": LONGROPE | SWITCH}),
    "dynamic": ("llama", {"max_position_embeddings": 16, "rope_parameters": {"rope_type": "dynamic", "factor": 4.0}}),
}
# With ten new tokens, these stay before the switch at 16, cross it, or start past it.
LENGTHS = [2, 7, 8, 12, 16, 17, 30]


def prompts_of(lengths):
    return [torch.randint(3, (length,), generator=torch.Generator().manual_seed(length)).tolist() for length in lengths]


def by_transformers(model, prompt, count, **options):
    """Its tokens out of the first three, and each one's raw logprob."""
    model(torch.tensor([[0]]))  # Dynamic NTK would otherwise remember the previous prompt.
    options |= {"suppress_tokens": range(3, VOCAB_SIZE), "return_dict_in_generate": True, "output_logits": True}
    output = model.generate(torch.tensor([prompt]), max_new_tokens=count, **options)
    tokens = output.sequences[0, len(prompt) :].tolist()
    return tokens, [row[0].log_softmax(-1)[token].item() for row, token in zip(output.logits, tokens, strict=True)]


def assert_as_transformers(model, tokenizer, prompts, count):
    settings = {"max_tokens": count, "allowed_ids": [0, 1, 2]}
    tokens, logprobs = zip(*(by_transformers(model, prompt, count) for prompt in prompts), strict=True)
    known = Architecture(model)
    for drafts in (PLAIN, EAGER, RandomTrees()) if known.takes_drafts else (PLAIN,):
        ours = generate(model, tokenizer, prompts, drafts=drafts, logprobs=True, **settings)
        assert tokens_of(ours) == list(tokens)
        scores = [[entry.logprob for entry in one.logprobs] for one in ours]
        torch.testing.assert_close(scores, list(logprobs), atol=1e-3, rtol=0)
        assert drafts is PLAIN or 0 < accepted(ours) < sum(one.num_drafted for one in ours)
    if known.own_cache:
        return
    # `allowed_ids` and `suppress_tokens` both act on a beam's logprobs.
    beams = [by_transformers(model, prompt, count, num_beams=2)[0] for prompt in prompts]
    assert tokens_of(generate(model, tokenizer, prompts, num_beams=2, **settings)) == beams


@pytest.mark.parametrize("kind", WINDOWS)
def test_a_window_gives_transformers_tokens(tiny, kind, monkeypatch):
    monkeypatch.setattr(cached_model, "_PIECE", 4)
    model = tiny_model(kind, **WINDOWS[kind])
    assert_as_transformers(model, tiny[1], prompts_of([1, 14, 6]), 12)
    assert Architecture(model).takes_masks == (kind not in ("gpt_neo", "llama4_text"))


@pytest.mark.parametrize("options", [{"use_bidirectional_attention": True}, {"is_causal": False}])
def test_a_decoder_that_was_made_to_look_both_ways_is_refused(options):
    with pytest.raises(ValueError, match="not an ordinary causal LM"):
        Architecture(tiny_model("gemma3_text", **HYBRID, **options))


@pytest.mark.parametrize(("dtype", "window"), [(torch.bfloat16, 3), (torch.float32, 10**6)])
def test_trees_work_in_half_precision_and_under_a_window_past_the_context(tiny, dtype, window):
    model = tiny_model("gemma2", **HYBRID | {"sliding_window": window}).to(dtype)
    ours = generate(model, tiny[1], PROMPTS, drafts=RandomTrees(), logprobs=True, **THREE_TOKENS)
    assert_scored_as_without_a_cache(model, ours, atol=0.1 if dtype == torch.bfloat16 else 1e-3)


def test_a_rejected_draft_pushes_nothing_out_of_a_window():
    model = tiny_model("mistral", sliding_window=3)
    cached = CachedModel(model, Architecture(model), 1)
    with torch.no_grad():
        cached.forward([range(6)], [1], [[6, 7]])
        cached.keep([[0]])
        logits = cached.forward([[9]], [1])
    torch.testing.assert_close(logits[0].log_softmax(-1), model_logprobs(model, [*range(6), 9])[-1])


@pytest.mark.parametrize("kind", ["mistral", "gemma2", "gpt_oss", "llama4_text"])
@pytest.mark.parametrize("drafts", [PLAIN, RandomTrees()], ids=["plain", "trees"])
def test_a_sliding_layer_holds_no_more_for_a_longer_text(tiny, kind, drafts, monkeypatch):
    monkeypatch.setattr(cached_model, "_PIECE", 4)
    model, held = tiny_model(kind, **WINDOWS[kind]), []
    cache = Architecture(model).cache_keyword
    hook = model.register_forward_hook(lambda _, __, output: held.append(output[cache].layers[0].keys.shape[2]))
    options = THREE_TOKENS | {"max_tokens": 60, "logprobs": True}
    ours = generate(model, tiny[1], prompts_of([40, 1, 40, 7]), drafts=drafts, **options)
    hook.remove()
    assert max(held) <= 12 + 2 * drafts.k
    assert_scored_as_without_a_cache(model, ours)


def test_a_window_that_takes_no_mask_of_ours_is_never_padded():
    model = tiny_model("mistral", sliding_window=3)
    model.config._attn_implementation_internal = "flash_attention_2"
    assert not Architecture(model).takes_masks
    assert Architecture(model).batches([3, 5], [9, 9]) == [[0], [1]]


FORGETS = differs_before_5_27("at the switch, transformers' Phi-3 drops its cache and then feeds only the last token")


@pytest.mark.parametrize("scheme", [pytest.param(name, marks=FORGETS) if "phi3" in name else name for name in SCHEMES])
def test_frequencies_that_follow_the_length_give_transformers_tokens(tiny, scheme):
    kind, options = SCHEMES[scheme]
    model = tiny_model(kind, **options)
    assert_as_transformers(model, tiny[1], prompts_of(LENGTHS), 10)
    past = [[5], [6]] if scheme == "dynamic" else [[5, 6]]
    assert Architecture(model).batches(LENGTHS, [10] * 7) == [[0, 1], [2], [3], [4], *past]


@pytest.mark.parametrize(
    ("scheme", "context"),
    [
        ({"rope_type": "yarn", "factor": 4.0}, 96),
        ({"rope_type": "yarn", "factor": 4.0, "original_max_position_embeddings": 6}, 24),
        ({"rope_type": "linear", "factor": 2.0}, 48),
        ({"rope_type": "dynamic", "factor": 2.0}, 48),
        ({"rope_type": "llama3", "factor": 8.0, "low_freq_factor": 1.0, "high_freq_factor": 4.0} | SWITCH, 24),
    ],
)
def test_a_stretched_context_counts(tiny, scheme, context):
    model, (prompt,) = tiny_model("qwen3", max_position_embeddings=24, rope_parameters=scheme), prompts_of([13])
    (ours,) = generate(model, tiny[1], [prompt], max_tokens=24, allowed_ids=[0, 1, 2], drafts=EAGER)
    assert ours.token_ids == by_transformers(model, prompt, min(24, context - 13))[0]
    assert Architecture(model).context == context


@pytest.mark.parametrize("kind", ["llama", "gpt2"])
def test_a_request_at_the_end_of_the_context_leaves_the_others_their_trees(tiny, kind):
    model, limits = tiny_model(kind, max_position_embeddings=40), []

    class Noting(RandomTrees):
        def propose(self, batch, own):
            limits.append(own)
            return super().propose(batch, own)

    ours = generate(model, tiny[1], prompts_of([37, 2, 39]), drafts=Noting(), logprobs=True, **THREE_TOKENS)
    assert limits[0] == ([2, 9, 0], True)
    assert_scored_as_without_a_cache(model, ours)


class LargestTensor(TorchDispatchMode):
    size = 0

    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        result = func(*args, **kwargs or {})
        self.size = max([self.size, *(own.numel() for own in tree_leaves(result) if isinstance(own, torch.Tensor))])
        return result


@pytest.mark.parametrize(("kind", "options"), [("llama", {}), ("gemma2", HYBRID)])
def test_a_long_prompt_beside_short_ones_needs_no_square_of_memory(tiny, kind, options, monkeypatch):
    monkeypatch.setattr(cached_model, "_PIECE", 50)
    model, sizes = tiny_model(kind, **options), []
    for length in (200, 600):
        with LargestTensor() as largest:
            generate(model, tiny[1], prompts_of([length, 1, 1, 1]), max_tokens=3, drafts=RandomTrees())
        sizes.append(largest.size)
    assert sizes[1] < 3.5 * sizes[0]


def test_a_window_scores_long_prompts_in_pieces(tiny, monkeypatch):
    monkeypatch.setattr(cached_model, "_PIECE", 50)
    model, sizes = tiny_model("mistral", sliding_window=3), []
    for length in (200, 600):
        with LargestTensor() as largest:
            prompts = prompts_of([length, 130, 1])
            ours = generate(model, tiny[1], prompts, max_tokens=3, prompt_logprobs=True, drafts=RandomTrees())
        sizes.append(largest.size)
    assert sizes[1] < 3.5 * sizes[0]
    for one in ours:
        expected = model_logprobs(model, one.prompt_token_ids)[
            range(len(one.prompt_token_ids) - 1), one.prompt_token_ids[1:]
        ]
        assert [entry.logprob for entry in one.prompt_logprobs[1:]] == pytest.approx(expected.tolist(), abs=1e-3)


def test_very_short_prompts_are_not_padded_to_a_very_long_one():
    architecture = Architecture(tiny_model(max_position_embeddings=9000))
    assert architecture.batches([1, 8000, 1, 4000, 1500], [9] * 5) == [[0, 2, 4], [1, 3]]


@pytest.mark.parametrize(("alibi", "branched"), [(False, True), (True, False)])
def test_alibi_gets_chains(tiny, alibi, branched):
    sizes = {"hidden_size": 32, "num_hidden_layers": 2, "num_attention_heads": 4, "initializer_range": 0.3}
    config = transformers.FalconConfig(vocab_size=VOCAB_SIZE, alibi=alibi, **sizes)
    model, trees = transformers.FalconForCausalLM(config).eval(), RandomTrees()
    ours = generate(model, tiny[1], PROMPTS, drafts=trees, logprobs=True, **THREE_TOKENS)
    assert_scored_as_without_a_cache(model, ours)
    assert trees.branched == branched


SMALL = {
    **dict.fromkeys(["hidden_size", "word_embed_proj_dim"], 32),
    **dict.fromkeys(["vocab_size", "vocab_size_per_layer_input"], VOCAB_SIZE),
    **dict.fromkeys(["intermediate_size", "moe_intermediate_size", "shared_expert_intermediate_size"], 16),
    **dict.fromkeys(["intermediate_size_mlp", "ffn_dim", "decoder_ffn_dim", "n_inner", "dff"], 16),
    **dict.fromkeys(["head_dim", "global_head_dim", "v_head_dim", "qk_rope_head_dim", "qk_nope_head_dim"], 8),
    **dict.fromkeys(["kv_lora_rank", "q_lora_rank", "hidden_size_per_layer_input"], 8),
    **dict.fromkeys(["num_attention_heads", "num_key_value_heads", "decoder_attention_heads", "rotary_dim"], 4),
    **dict.fromkeys(["num_experts", "num_local_experts", "n_routed_experts", "moe_num_experts"], 4),
    **dict.fromkeys(["num_hidden_layers", "decoder_layers", "num_experts_per_tok", "moe_k"], 2),
    **dict.fromkeys(["n_group", "topk_group", "max_window_layers", "first_k_dense_replace"], 1),
    **dict.fromkeys(["pad_token_id", "bos_token_id", "eos_token_id"], EOS),
    **dict.fromkeys(["is_decoder", "use_sliding_window"], True),
    **dict.fromkeys(["initializer_range", "init_std"], 0.3),
    "forced_eos_token_id": None,
    "encoder_no_repeat_ngram_size": 0,
    "num_kv_shared_layers": 0,
    "sliding_window": 3,
}


def shrunk(config):
    options = {name: value for name, value in SMALL.items() if name in config.to_dict() or name in config.attribute_map}
    if set(getattr(config, "layer_types", None) or ()) == set(HYBRID["layer_types"]):
        options |= HYBRID
    return options


@pytest.mark.long
@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("kind", MODEL_FOR_CAUSAL_LM_MAPPING_NAMES)
def test_every_architecture_gives_transformers_tokens_or_is_refused(tiny, kind):
    prompts = prompts_of([1, 9, 6])
    try:
        config = transformers.AutoConfig.for_model(kind)
        parts = {name: shrunk(getattr(config, name)) for name in config.sub_configs if getattr(config, name, None)}
        config = transformers.AutoConfig.for_model(kind, **parts if "text_config" in parts else shrunk(config))
        with torch.device("meta"):
            if transformers.AutoModelForCausalLM.from_config(config).num_parameters() > 3e7:
                pytest.skip("it stays large")
        model = transformers.AutoModelForCausalLM.from_config(config).eval()
        Architecture(model)
        by_transformers(model, prompts[0], 2)
    except Exception as error:
        pytest.skip(f"it is refused, or does not run at this size: {error!r:.200}")
    assert_as_transformers(model, tiny[1], prompts, 12)
