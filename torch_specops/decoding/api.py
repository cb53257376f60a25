"""`generate`: from text to token ids, through the right loop, and back."""

import dataclasses
from collections.abc import Sequence
from typing import Any

import torch

from torch_specops.decoding.beams import search
from torch_specops.decoding.completion import Completion, OnStep
from torch_specops.decoding.job import Job
from torch_specops.decoding.settings import Settings
from torch_specops.decoding.speculate import speculate
from torch_specops.decoding.vocab import special_tokens, token_bytes


def generate(
    model: Any,
    tokenizer: Any,
    prompts: Sequence[str | Sequence[int]],
    *,
    chat: bool = False,
    on_step: OnStep | None = None,
    **settings: Any,
) -> list[Completion]:
    """Continue a batch of prompts with n-gram speculation, or with beam search, and return them in order.

    Args:
        model: a transformers causal LM with a full-attention KV cache.
        tokenizer: its tokenizer.
        prompts: texts or token ids, of any lengths.
        chat: send each text as a user's turn in the tokenizer's chat template.
        on_step: called after each forward pass with all the completions so far.
        settings: the fields of `Settings`, such as `max_tokens`, `temperature`, `stop` or `json_schema`. Of the
            model's generation config only the end-of-sequence ids are used.
    """
    resolved = _in_token_ids(Settings(**settings), model, tokenizer)
    if isinstance(prompts, str):
        raise TypeError("prompts must be a list, got a single string")
    prompt_ids = [_encode(tokenizer, prompt, number, chat) for number, prompt in enumerate(prompts, 1)]
    return run(Job(model, prompt_ids, resolved, token_bytes(tokenizer)), on_step)


@torch.no_grad()
def run(job: Job, on_step: OnStep | None = None) -> list[Completion]:
    """Decode a job's prompts: together, unless padding would mislead the model."""
    loop = search if job.settings.num_beams > 1 else speculate
    lengths = [len(completion.prompt_token_ids) for completion in job.completions]
    for group in job.architecture.batches(lengths, job.max_tokens):
        for _ in loop(job, group):
            if on_step is not None:
                on_step(job.completions)
    return job.completions


def _encode(tokenizer: Any, prompt: str | Sequence[int], number: int, chat: bool) -> list[int]:
    if not isinstance(prompt, str):
        if chat:
            raise TypeError(f"chat needs text, but prompt {number} is a {type(prompt).__name__}")
        return prompt.tolist() if isinstance(prompt, torch.Tensor) else list(prompt)
    if not prompt:
        raise ValueError(f"prompt {number} is empty")
    if chat:
        if not tokenizer.chat_template:
            raise ValueError("chat needs a chat template, and this model's tokenizer has none")
        turns = [{"role": "user", "content": prompt}]
        prompt = str(tokenizer.apply_chat_template(turns, add_generation_prompt=True, tokenize=False))
    return _tokenize(tokenizer, prompt, f"prompt {number}", add_special_tokens=not chat)


def _tokenize(tokenizer: Any, text: str, name: str, add_special_tokens: bool = False) -> list[int]:
    try:
        text.encode()
    except UnicodeEncodeError:
        raise ValueError(f"{name} is not valid UTF-8") from None
    return list(tokenizer.encode(text, add_special_tokens=add_special_tokens, verbose=False))


def _in_token_ids(settings: Settings, model: Any, tokenizer: Any) -> Settings:
    """The same settings with the default stop ids filled in and bad words tokenised."""
    stop_ids = settings.stop_ids
    if stop_ids is None:
        eos = getattr(getattr(model, "generation_config", None), "eos_token_id", None)
        eos = tokenizer.eos_token_id if eos is None else eos
        stop_ids = [eos] if isinstance(eos, int) else eos or []
    # A special token adds no bytes to the text, so as a stop string it could never match.
    special = special_tokens(tokenizer)
    stop_ids = [*stop_ids, *(special[string] for string in settings.stop if string in special)]
    bad_words: list[Sequence[int]] = []
    for word in settings.bad_words:
        if isinstance(word, str):
            bad_words += [_tokenize(tokenizer, space + word.lstrip(" "), "a bad word") for space in ("", " ")]
        else:
            bad_words.append(word)
    return dataclasses.replace(settings, stop_ids=stop_ids, bad_words=bad_words)
