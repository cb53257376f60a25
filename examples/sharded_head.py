"""Decodes a real model whose LM head is split over the ranks, and compares with one process.

torchrun --standalone --nproc-per-node 2 examples/sharded_head.py
"""

from collections.abc import Callable
from functools import partial
from typing import Any

import torch
import torch.distributed as dist
import transformers
from torch import Tensor

import torch_specops as specops
import torch_specops.distributed

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
PROMPT = "Repeat this sentence twice: The quick brown fox jumps over the lazy dog."
NEW_TOKENS, DRAFTS = 24, 4


@torch.no_grad()
def decode(body: Any, head: Tensor, step_: Callable[..., specops.Decoded], prompt: list[int], eos: int) -> list[int]:
    t = torch.tensor
    history = specops.History(t([prompt + [0] * NEW_TOKENS]), t([len(prompt)]), t([len(prompt)]))
    sampling = specops.Sampling(temperature=t([0.8]), seeds=t([7]), top_k=t([50]), top_p=t([0.95]))
    stops = specops.Stops(min_tokens=t([0]), max_tokens=t([NEW_TOKENS]), stop_ids=t([[eos]]))
    cache, finished = transformers.DynamicCache(), False
    while not finished:
        drafts = specops.ngram_propose(history.tokens, history.lengths, min_n=2, max_n=4, k=DRAFTS).drafts
        unseen = history.tokens[:, cache.get_seq_length() : int(history.lengths)]
        hidden = body(torch.cat([unseen, drafts.clamp(min=0)], 1), past_key_values=cache).last_hidden_state
        logits = hidden[0, -DRAFTS - 1 :] @ head.T
        finished = bool(step_(logits, t([0, DRAFTS + 1]), drafts, history, sampling, stops).reason)
        cache.crop(int(history.lengths) - 1 - cache.get_seq_length())
    return history.tokens[0, len(prompt) : int(history.lengths)].tolist()


def main() -> None:
    dist.init_process_group("gloo")
    tokenizer = transformers.AutoTokenizer.from_pretrained(MODEL)
    model = transformers.AutoModelForCausalLM.from_pretrained(MODEL, dtype=torch.float32)
    chat = tokenizer.apply_chat_template([{"role": "user", "content": PROMPT}], add_generation_prompt=True)
    prompt, head = chat["input_ids"], model.lm_head.weight

    start, end = (len(head) * rank // dist.get_world_size() for rank in (dist.get_rank(), dist.get_rank() + 1))
    sharded_step_ = partial(torch_specops.distributed.decode_step_, vocab_start=start, vocab_size=len(head))
    sharded = decode(model.model, head[start:end], sharded_step_, prompt, tokenizer.eos_token_id)
    alone = decode(model.model, head, specops.decode_step_, prompt, tokenizer.eos_token_id)
    if sharded != alone:
        raise SystemExit(f"rank {dist.get_rank()} wrote {sharded}, but one process writes {alone}")
    print(f"rank {dist.get_rank()}, tokens {start} to {end}, as one process: {tokenizer.decode(sharded)!r}", flush=True)
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
