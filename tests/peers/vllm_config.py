"""A real `VllmConfig`, from the arguments that a user gives to `LLM`."""

import tempfile
from typing import Any

from transformers import LlamaConfig
from vllm.config import VllmConfig
from vllm.engine.arg_utils import EngineArgs


def engine_config(max_model_len: int = 64, **arguments: Any) -> VllmConfig:
    """The model is only a description of a tiny Llama: nothing is downloaded or loaded. Runs vLLM's plugins."""
    with tempfile.TemporaryDirectory() as model:
        LlamaConfig(
            architectures=["LlamaForCausalLM"],
            vocab_size=100,
            hidden_size=128,
            num_attention_heads=2,
            num_hidden_layers=1,
        ).save_pretrained(model)
        return EngineArgs(
            model,
            skip_tokenizer_init=True,
            max_model_len=max_model_len,
            max_num_seqs=32,
            enforce_eager=True,
            **arguments,
        ).create_engine_config()
