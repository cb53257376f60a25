"""The example engine as a captured graph, for `tests.gpu.offline`. It needs no transformers and no download."""

import pytest
import torch
from torch import nn

from examples.paged_engine import Engine
from tests.engine.plain import TIGHT, random_requests, served

WIDTH, HEAD, VOCAB = 32, 8, 24


def module(**parts):
    made = nn.Module()
    for name, part in parts.items():
        setattr(made, name, part)
    return made


class Rotary(nn.Module):
    def forward(self, hidden, positions):
        angles = positions[..., None] * 0.5 ** (torch.arange(HEAD, device=positions.device) % (HEAD // 2))
        return angles.cos(), angles.sin()


def small_llama(device):
    """The parts of transformers' Llama that the engine uses."""
    attention = module(head_dim=HEAD, **{f"{name}_proj": nn.Linear(WIDTH, WIDTH) for name in "qkvo"})
    norms = {name: nn.RMSNorm(WIDTH) for name in ("input_layernorm", "post_attention_layernorm")}
    layers = nn.ModuleList([module(self_attn=attention, mlp=nn.Linear(WIDTH, WIDTH), **norms)])
    body = module(embed_tokens=nn.Embedding(VOCAB, WIDTH), rotary_emb=Rotary(), layers=layers, norm=nn.RMSNorm(WIDTH))
    config = module(num_key_value_heads=WIDTH // HEAD)
    model = module(model=body, lm_head=nn.Linear(WIDTH, VOCAB), config=config, dtype=torch.float32, device=device)
    return model.to(device)


@pytest.mark.long
def test_the_graph_gives_the_eager_tokens_and_never_waits(device):
    model, requests = small_llama(device), random_requests(12, VOCAB)
    eager, captured = Engine(model, [0], TIGHT), Engine(model, [0], TIGHT)
    replay = captured.compiled()
    # Capturing fails if anything waits for the device.
    assert isinstance(getattr(replay, "__self__", None), torch.cuda.CUDAGraph) == (device.type == "cuda")
    assert served(captured, requests, replay) == served(eager, requests, eager.iterate)
