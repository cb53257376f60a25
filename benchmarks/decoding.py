"""Greedy decoding of the default model, prefill included: with and without drafts, and by transformers."""

import contextlib
import functools
import inspect
import statistics
import textwrap
from collections.abc import Callable

import torch

from benchmarks.real_data import model_and_tokenizer, text
from benchmarks.table import Table
from torch_specops import DraftPolicy, generate
from torch_specops.bench import Contender, ratio, time_interleaved
from torch_specops.decoding.few_rows import FewRows

MAX_TOKENS = 160
TOPICS = ["the sea", "a long walk", "winter", "an old house", "friendship", "a city at night", "rivers", "learning"]
# transformers' (prompt_lookup_num_tokens, max_matching_ngram_size); the fastest is reported.
LOOKUP_SETTINGS = [(10, 2), (20, 4), (40, 8)]


def _tasks() -> dict[str, list[list[int]]]:
    tokenizer = model_and_tokenizer()[1]

    def chat(request: str) -> list[int]:
        messages = [{"role": "user", "content": request}]
        return tokenizer.apply_chat_template(messages, add_generation_prompt=True, return_dict=False)

    passages = [text("prose")[start : start + MAX_TOKENS + 20] for start in range(0, 8000, 1000)]
    # The second copy has begun, so that even a small model goes on with it.
    copies = [passage + tokenizer.encode("\n\nThe same text again:\n\n") + passage[:8] for passage in passages]
    function = textwrap.dedent(inspect.getsource(statistics.median_high) + inspect.getsource(statistics.median_low))
    edit = chat(f"Repeat this code exactly, but rename `n` to `size`.\n\n```python\n{function}```")
    stories = [chat(f"Write a short story about {topic}.") for topic in TOPICS]
    return {"copy": copies[:1], "edit": [edit], "prose": stories[:1], "copy, 8": copies, "prose, 8": stories}


def _ours(prompts: list[list[int]], policy: DraftPolicy | None) -> list[list[int]]:
    completions = generate(*model_and_tokenizer(), prompts, max_tokens=MAX_TOKENS, temperature=0.0, drafts=policy)
    return [completion.token_ids for completion in completions]


def _prompt_lookup(prompt: list[int], drafts: int, max_n: int) -> list[list[int]]:
    tokens = torch.tensor([prompt])
    options = {"prompt_lookup_num_tokens": drafts, "max_matching_ngram_size": max_n, "do_sample": False}
    output = model_and_tokenizer()[0].generate(
        tokens, attention_mask=torch.ones_like(tokens), max_new_tokens=MAX_TOKENS, **options
    )
    return output[:, len(prompt) :].tolist()


def end_to_end() -> Table:
    torch.set_num_threads(2)
    generate(*model_and_tokenizer(), ["Warm up"], max_tokens=8)
    table = Table(
        "Task, batch",
        "Plain, tokens/s",
        "Ours, tokens/s",
        "Ours / plain",
        "Ours / `DraftPolicy()`",
        "Ours / best prompt lookup",
    )
    for task, prompts in _tasks().items():
        ways: dict[str, Callable[[], list[list[int]]]] = {
            "plain": functools.partial(_ours, prompts, DraftPolicy(k=0)),
            "ours": functools.partial(_ours, prompts, None),
            "n-grams": functools.partial(_ours, prompts, DraftPolicy()),
        }
        lookups = {str(own): functools.partial(_prompt_lookup, prompts[0], *own) for own in LOOKUP_SETTINGS}
        # transformers cannot speculate on a batch, and on prose the question is only what drafts cost.
        ways |= lookups if len(prompts) == 1 and task != "prose" else {}
        outputs: list[list[list[int]]] = []
        contenders = {name: Contender(lambda way=way, to=outputs: to.append(way())) for name, way in ways.items()}
        times = time_interleaved(contenders, torch.device("cpu"), seconds=0, min_rounds=3, warm_up=False)
        if any(output != outputs[0] for output in outputs):
            raise AssertionError(f"the ways of decoding disagree on {task}")
        rates = {name: sum(map(len, outputs[0])) / statistics.median(own) * 1e6 for name, own in times.items()}
        best = max(set(lookups) & set(ways), key=rates.__getitem__, default=None)
        against_lookup = f"{ratio(times[best], times['ours'])} at {best}" if best else ""
        gains = (ratio(times[name], times["ours"]) for name in ("plain", "n-grams"))
        table.add(task, f"{rates['plain']:.0f}", f"{rates['ours']:.0f}", *gains, against_lookup)
    return table


@torch.no_grad()
def cost_of_a_pass() -> Table:
    """After 300 cached tokens."""
    torch.set_num_threads(2)
    model, tokens = model_and_tokenizer()[0], torch.tensor([text("prose")[:400]])
    cache, widths = model(tokens[:, :300]).past_key_values, (1, 2, 3, 5, 9, 17, 33, 65)
    layers = {"torch's linear layers": contextlib.nullcontext(), "Ours": FewRows(model)}

    def run(name: str, width: int) -> None:
        with layers[name]:
            model(tokens[:, 300 : 300 + width], past_key_values=cache)
        cache.crop(-width)

    contenders = {
        f"{name} {width}": Contender(functools.partial(run, name, width)) for name in layers for width in widths
    }
    times = time_interleaved(contenders, torch.device("cpu"), seconds=0, min_rounds=7)
    table = Table("A pass in ms, for this many tokens", *map(str, widths))
    for name in layers:
        table.add(name, *(f"{statistics.median(times[f'{name} {width}']) / 1000:.0f}" for width in widths))
    return table
