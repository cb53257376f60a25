"""A random Llama with a tokenizer of single bytes, small enough for engines whose kernels are interpreted."""

from pathlib import Path

import torch
from tokenizers import Tokenizer, decoders, models, pre_tokenizers
from transformers import LlamaConfig, LlamaForCausalLM, PreTrainedTokenizerFast

TOKENS = [*sorted(pre_tokenizers.ByteLevel.alphabet()), "</s>"]
EOS = len(TOKENS) - 1
token_of = TOKENS.index


def save_tiny_model(folder: Path, noise: float = 0.0) -> str:
    """A little `noise` in its head makes it a drafter for the model without."""
    tokenizer = Tokenizer(models.BPE({token: index for index, token in enumerate(TOKENS)}, []))
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    tokenizer.decoder = decoders.ByteLevel()
    PreTrainedTokenizerFast(tokenizer_object=tokenizer, eos_token="</s>").save_pretrained(folder)
    torch.manual_seed(0)
    sizes = {"hidden_size": 128, "intermediate_size": 64, "num_attention_heads": 2, "num_hidden_layers": 2}
    # At this scale the last token decides most of the next and the context the rest, so the text repeats, but not
    # always: some drafts are accepted and some are not.
    config = LlamaConfig(vocab_size=len(TOKENS), eos_token_id=EOS, bos_token_id=None, initializer_range=0.03, **sizes)
    model = LlamaForCausalLM(config)
    head = model.lm_head.weight.data
    head.mul_(10).add_(torch.randn_like(head), alpha=noise)
    model.save_pretrained(folder)
    return str(folder)
