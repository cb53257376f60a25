"""A smaller model's drafts on Spec-Bench, prefill included: ours, transformers' assisted generation, and none."""

import functools
import time
from collections import defaultdict
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch

from benchmarks import spec_bench
from benchmarks.table import Table
from torch_specops import DraftModel, DraftPolicy, generate
from torch_specops.cli.generate import load

# The target, its drafter, and the drafter's share of the target's weights.
PAIRS = [
    ("openai-community/gpt2", "distilbert/distilgpt2", 0.66),
    ("HuggingFaceTB/SmolLM2-360M-Instruct", "HuggingFaceTB/SmolLM2-135M-Instruct", 0.37),
]
NUM_PROMPTS, MAX_CHARACTERS, NEW_TOKENS = 6, 300, 32

Way = Callable[[list[int], int], list[int]]


def _ours(model: Any, tokenizer: Any, temperature: float, drafts: Any, prompt: list[int], seed: int) -> list[int]:
    settings = {"min_tokens": NEW_TOKENS, "max_tokens": NEW_TOKENS, "temperature": temperature, "seed": seed}
    return generate(model, tokenizer, [prompt], drafts=drafts, **settings)[0].token_ids


def _assisted(model: Any, drafter: Any, temperature: float, prompt: list[int], seed: int) -> list[int]:
    torch.manual_seed(seed)
    tokens = torch.tensor([prompt])
    options = {"min_new_tokens": NEW_TOKENS, "max_new_tokens": NEW_TOKENS, "pad_token_id": 0}
    options |= {"do_sample": True, "temperature": temperature, "top_k": 0} if temperature else {"do_sample": False}
    output = model.generate(tokens, attention_mask=torch.ones_like(tokens), assistant_model=drafter, **options)
    return output[0, len(prompt) :].tolist()


def _ways(model: Any, tokenizer: Any, drafter: Any, share: float, temperature: float) -> dict[str, Way]:
    sources = {"plain": DraftPolicy(k=0), "`DraftModel`": DraftModel(drafter)}
    if temperature:
        sources["with `block=True`"] = DraftModel(drafter, block=True)
    else:
        sources[f"with `pass_cost={share}`"] = DraftModel(drafter, pass_cost=share)
    ways = {name: functools.partial(_ours, model, tokenizer, temperature, own) for name, own in sources.items()}
    return ways | {"transformers": functools.partial(_assisted, model, drafter, temperature)}


def _encode(tokenizer: Any, text: str) -> list[int]:
    if not tokenizer.chat_template:
        return tokenizer.encode(text)
    messages = [{"role": "user", "content": text}]
    return tokenizer.apply_chat_template(messages, add_generation_prompt=True, return_dict=False)


def _measure(ways: dict[str, Way], prompts: list[list[int]], models: list[Any], greedy: bool) -> dict[str, list[float]]:
    """Each way's seconds, and each model's passes. The ways take turns, so that a drift in speed meets them all."""
    totals: dict[str, list[float]] = defaultdict(lambda: [0.0] * (1 + len(models)))
    passes: list[Any] = []
    hooks = [model.register_forward_hook(lambda module, *_: passes.append(module)) for model in models]
    for seed, prompt in enumerate(prompts):
        outputs = {}
        for name, way in ways.items():
            passes.clear()
            start = time.perf_counter()
            outputs[name] = way(prompt, seed)
            for place, amount in enumerate([time.perf_counter() - start, *map(passes.count, models)]):
                totals[name][place] += amount
        if any(outputs[name] != outputs["plain"] for name in (ways if greedy else ["`DraftModel`"])):
            raise AssertionError(f"the ways of decoding disagree on prompt {seed + 1}")
    for hook in hooks:
        hook.remove()
    return totals


def against_assisted_generation(path: Path) -> Table:
    torch.set_num_threads(2)
    table = Table("Target, temperature", "Drafts", "Tokens a step", "Drafter's passes a step", "Tokens/s", "Over plain")
    for target_name, drafter_name, share in PAIRS:
        (model, tokenizer), (drafter, _) = (load(name, torch.device("cpu")) for name in (target_name, drafter_name))
        prompts = [_encode(tokenizer, text[:MAX_CHARACTERS]) for _, text in spec_bench.prompts(path, NUM_PROMPTS)]
        generate(model, tokenizer, ["Warm up"], max_tokens=4, drafts=DraftModel(drafter, tokenizer=tokenizer))
        for temperature in (0.0, 0.8):
            ways = _ways(model, tokenizer, drafter, share, temperature)
            totals = _measure(ways, prompts, [model, drafter], greedy=not temperature)
            label, count = f"{target_name.partition('/')[2]}, {temperature:g}", len(prompts) * NEW_TOKENS
            for name, (seconds, steps, drafter_passes) in totals.items():
                rates = f"{count / steps:.2f}", f"{drafter_passes / steps:.1f}", f"{count / seconds:.1f}"
                table.add(label, name, *rates, f"{totals['plain'][0] / seconds:.2f}")
    return table
