"""Tiny random models, and transformers' own answers to compare with."""

import functools
import math
import random

import pytest
import torch
import transformers
from packaging.version import Version
from tokenizers import Tokenizer, decoders, models, pre_tokenizers

from torch_specops import DraftModel
from torch_specops.decoding import DraftPolicy
from torch_specops.decoding.drafter import Drafter, Drafts

RECENT = Version(transformers.__version__) >= Version("5.27")
PLAIN = DraftPolicy(k=0)
# Sends every match in full, so that even a random model sees accepted and rejected drafts side by side.
EAGER = DraftPolicy(k=5, drafts_per_match=None, draft_cost=0, token_cost=0)

LETTERS = 'abcdefgh{}[]":,01Ġ'
EOS = len(LETTERS)
VOCAB_SIZE = 24
THREE_TOKENS = {"max_tokens": 24, "stop_ids": [], "temperature": 2.0, "seed": 0, "allowed_ids": [0, 1, 2]}
PROMPTS = ["abcabcab", "h", "defg defg deh de", "aaaa"]

_LAYERS = {"hidden_size": 32, "num_hidden_layers": 2, "num_attention_heads": 4}
_LLAMA = {**_LAYERS, "intermediate_size": 32, "num_key_value_heads": 2, "head_dim": 8}
_SIZES = {
    "llama": _LLAMA,
    "gpt2": _LAYERS,
    "gpt_neo": {**_LAYERS, "attention_types": [[["global"], 2]]},
    "opt": {**_LAYERS, "ffn_dim": 32, "word_embed_proj_dim": 32, "init_std": 0.3},
    "bloom": _LAYERS,
    "mpt": _LAYERS,
}
ARCHITECTURES = list(_SIZES)


def differs_before_5_27(reason):
    return pytest.mark.xfail(not RECENT, reason=reason, raises=AssertionError)


class RandomTrees(Drafter):
    """Random shapes over the tokens 0 to 2. Where only those are allowed, paths end anywhere and leave holes."""

    k = 9

    def start(self, count, target):
        self.random, self.branched = random.Random(0), False
        return self

    def propose(self, batch, limits):
        trees = [self.tree(depth, limits.branching) for depth in limits.depths]
        self.branched |= any(len(set(parents)) < len(parents) for _, parents in trees)
        return Drafts([tokens for tokens, _ in trees], [parents for _, parents in trees])

    def tree(self, limit, branching):
        tokens, parents, depths = [], [], {-1: 0}
        for node in range(self.random.randint(0, self.k if branching and limit else limit)):
            open_nodes = [parent for parent, depth in depths.items() if depth < limit]
            parents.append(self.random.choice(open_nodes) if branching else node - 1)
            tokens.append(self.random.randrange(3))
            depths[node] = depths[parents[-1]] + 1
        return tokens, parents


def tiny_model(kind="llama", **options):
    """Its vocabulary is padded past the tokenizer's, as real ones often are."""
    ids = {"vocab_size": VOCAB_SIZE, "bos_token_id": None, "eos_token_id": EOS, "pad_token_id": EOS}
    config = transformers.AutoConfig.for_model(kind, **_SIZES.get(kind, _LLAMA) | ids | options, initializer_range=0.3)
    torch.manual_seed(0)
    return transformers.AutoModelForCausalLM.from_config(config).eval()


def tiny_tokenizer():
    core = Tokenizer(models.BPE({letter: index for index, letter in enumerate(LETTERS)}, []))
    core.pre_tokenizer, core.decoder = pre_tokenizers.ByteLevel(add_prefix_space=False), decoders.ByteLevel()
    return transformers.PreTrainedTokenizerFast(tokenizer_object=core, eos_token="</s>", pad_token="</s>")


def padded(tokenizer, prompts):
    return tokenizer(prompts, padding=True, padding_side="left", return_tensors="pt", return_token_type_ids=False)


def transformers_tokens(model, tokenizer, prompt, **options):
    """What `model.generate` adds to one prompt."""
    inputs = padded(tokenizer, [prompt])
    return model.generate(**inputs, **options)[0, inputs["input_ids"].shape[1] :].tolist()


def model_logprobs(model, token_ids):
    """[len(token_ids), V] from one pass with no cache and no padding."""
    with torch.no_grad():
        return model(torch.tensor([token_ids]), use_cache=False).logits[0].float().log_softmax(-1)


def assert_scored_as_without_a_cache(model, completions, atol=1e-3):
    for one in completions:
        rows = model_logprobs(model, one.prompt_token_ids + one.token_ids)[len(one.prompt_token_ids) - 1 : -1]
        scores = torch.tensor([[entry.logprob, *entry.top.values()] for entry in one.logprobs])
        expected = rows.gather(1, torch.tensor(one.token_ids)[:, None]), rows.topk(scores.shape[1] - 1).values
        torch.testing.assert_close(scores, torch.cat(expected, dim=1), atol=atol, rtol=0)


def tokens_of(completions):
    return [completion.token_ids for completion in completions]


def accepted(completions):
    return sum(sum(completion.from_draft) for completion in completions)


Free = functools.partial(DraftModel, pass_cost=0, draft_cost=0, token_cost=0)
LIST_SCHEMA = {"type": "array", "items": {"enum": ["ab", "abc", 10]}, "minItems": 4, "maxItems": 6}
CONTROLS = {
    "top_k": {"top_k": 3},
    "top_p": {"top_p": 0.6},
    "min_p": {"min_p": 0.3},
    "min_tokens": {"min_tokens": 30},
    "stop": {"stop": ["aa", "b", "0"]},
    "repetition": {"repetition_penalty": 1.3},
    "frequency": {"frequency_penalty": 0.3},
    "presence": {"presence_penalty": -1.5},
    "bad_words": {"bad_words": [[0], *([first, first] for first in range(VOCAB_SIZE))]},
    "logit_bias": {"logit_bias": {0: 3.0, 1: -math.inf}},
    "allowed_ids": {"allowed_ids": [0, 1, 2, EOS]},
    "json_schema": {"json_schema": LIST_SCHEMA},
}
