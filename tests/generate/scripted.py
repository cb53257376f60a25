"""A real model whose weights make it say what a test wants, and a tokenizer with a token for each byte."""

import itertools

import torch
import transformers
from tokenizers import AddedToken, pre_tokenizers

from tests.generate.models import tiny_model
from torch_specops.decoding.drafter import Drafter, Drafts

EOS = "<|endoftext|>"
TEMPLATE = (
    "{% for turn in messages %}{% if turn.role == 'robot' %}{{ raise_exception('no robots') }}{% endif %}"
    "<|im_start|>{{ turn.role }}:{{ turn.content }}\n{% endfor %}"
    "{% if add_generation_prompt %}<|im_start|>{% if enable_thinking is false %}<think></think>{% endif %}{% endif %}"
)


def byte_tokenizer(*words):
    """Each of `words` is one token too. The thinking markers are text, and `<|im_start|>` is special."""
    alphabet = sorted(pre_tokenizers.ByteLevel.alphabet())
    tokenizer = transformers.GPT2Tokenizer(vocab={letter: index for index, letter in enumerate(alphabet)}, merges=[])
    tokenizer.add_tokens([AddedToken("<|im_start|>", special=True), "<think>", "</think>", *words])
    tokenizer.chat_template, tokenizer.pad_token = TEMPLATE, EOS
    return tokenizer


def scripted(tokenizer, *scripts):
    """A model that follows each token with the one after it in a script, a text or a list of ids.

    An earlier script outranks a later one. Where they are silent or banned, it ends if it may.
    """
    size, eos = -(-len(tokenizer) // 8) * 8, tokenizer.eos_token_id
    sizes = {"vocab_size": size, "hidden_size": size, "num_hidden_layers": 1}
    model = tiny_model(**sizes, eos_token_id=eos, pad_token_id=None, tie_word_embeddings=False)
    scores = torch.zeros(size, size)
    scores[eos] = 1
    for rank, script in enumerate(reversed(scripts), 2):
        tokens = tokenizer.encode(script, add_special_tokens=False) if isinstance(script, str) else script
        for token, following in itertools.pairwise(tokens):
            scores[following, token] = rank
    layer = model.model.layers[0]
    layer.self_attn.o_proj.weight.data.zero_()
    layer.mlp.down_proj.weight.data.zero_()
    model.model.embed_tokens.weight.data, model.lm_head.weight.data = torch.eye(size), scores
    return model, tokenizer


def says(*scripts, words=()):
    return scripted(byte_tokenizer(*words), *scripts)


class Once(Drafter):
    """Proposes these drafts in the first step, and notes what it is shown."""

    def __init__(self, *drafts):
        self.waiting, self.seen = [Drafts(*drafts)], []

    def propose(self, batch, limits):
        return self.waiting.pop() if self.waiting else Drafts([[] for _ in limits.depths])

    def observe(self, logits, rows, batch):
        self.seen.append((logits.clone(), rows, batch.lengths.tolist()))
