"""`generate` and `stream`: from text to token ids, through the right loop, and back."""

import collections
import dataclasses
import inspect
from collections.abc import Generator, Iterable, Iterator, Mapping, Sequence
from typing import Any

import torch

from torch_specops.decoding._checks import as_list
from torch_specops.decoding.beams import search
from torch_specops.decoding.completion import Chunk, Completion, GenerationError, OnStep
from torch_specops.decoding.generation_config import end_ids
from torch_specops.decoding.job import Job
from torch_specops.decoding.keywords import refuse_unknown
from torch_specops.decoding.model import Prefilled
from torch_specops.decoding.prompts import Chat, Prompts, checked, encode, numbered, refuse_padding, unpadded
from torch_specops.decoding.settings import Settings
from torch_specops.decoding.speculate import speculate

# The ops take every other setting for each request. These choose the loop.
_SHARED = ("num_beams", "length_penalty", "early_stopping", "drafts", "compile", "processed_logprobs")


def generate(
    model: Any,
    tokenizer: Any,
    prompts: Prompts,
    *,
    settings: Settings | Iterable[Settings] | None = None,
    generation_config: bool = False,
    chat: bool = False,
    system: str | None = None,
    chat_template_kwargs: Mapping[str, Any] | None = None,
    on_step: OnStep | None = None,
    **keywords: Any,
) -> list[Completion]:
    """Continue a batch of prompts with speculation, or with beam search, and return them in order, `n` for each.

    Args:
        model: a transformers causal LM.
        tokenizer: its tokenizer.
        prompts: each a text, a list of token ids, or a list of chat messages. Or a tokenizer's output for a batch.
        settings: one `Settings` for all prompts, or one for each.
        generation_config: take what `keywords` leaves open from the model's generation config, as
            `Settings.from_model` does. Otherwise only its end-of-sequence ids are used.
        chat: send each text as a user's turn in the tokenizer's chat template. The next two imply it.
        system: a system message, for the prompts that have none.
        chat_template_kwargs: for `apply_chat_template`, such as `{"enable_thinking": False}`.
        on_step: called after each forward pass with all the completions so far.
        keywords: fields of `Settings`, such as `max_tokens`, `temperature`, `stop` or `json_schema`. They hold for
            every prompt, and replace that field of `settings`.

    Raises:
        GenerationError: if a prompt reaches a dead end, or its output does not fit its schema. The others are
            finished first, and the error's `completions` has them all.
    """
    options = settings, generation_config, chat, system, chat_template_kwargs
    return run(Job(model, tokenizer, *_inputs(model, tokenizer, prompts, *options, **keywords)), on_step)


def stream(
    model: Any, tokenizer: Any, prompts: Prompts, *, on_step: OnStep | None = None, **keywords: Any
) -> Generator[Chunk, None, None]:
    """Take `generate`'s arguments, check them at once, and yield the text as it is settled.

    The model runs only while a chunk is awaited, and closing the iterator frees its cache. `GenerationError` comes
    after the last chunk.
    """
    return _chunks(Job(model, tokenizer, *_inputs(model, tokenizer, prompts, **keywords)), on_step)


def run(job: Job, on_step: OnStep | None = None) -> list[Completion]:
    collections.deque(_chunks(job, on_step), maxlen=0)
    return job.completions


def _chunks(job: Job, on_step: OnStep | None) -> Generator[Chunk, None, None]:
    sent = dict.fromkeys(range(len(job.requests)), 0)
    for batch in decode(job, list(sent)):
        if on_step is not None:
            on_step(job.completions)
        for index, own in [(index, job.completions[index]) for index in batch if index in sent]:
            text, sent[index] = own.text[sent[index] :], len(own.text)
            if own.finish_reason:
                del sent[index]
            if text or own.finish_reason:
                yield Chunk(index, text, own if own.finish_reason else None)
    if any(completion.error for completion in job.completions):
        raise GenerationError(job.completions)


@torch.no_grad()
def decode(job: Job, ids: Sequence[int]) -> Iterator[list[int]]:
    """Yields the batch after each pass. Requests share one, unless their loops differ or the model cannot mix them."""
    prefilled: Prefilled = {}
    for alike in _by_loop(job, ids):
        requests = [job.requests[index] for index in alike]
        prompts = [tuple(each.completion.prompt_token_ids) for each in requests]
        uses = collections.Counter(prompts)
        for places in job.architecture.batches(list(map(len, prompts)), [each.max_tokens for each in requests]):
            batch = [alike[place] for place in places]
            shared = prefilled if len(batch) == 1 < uses[prompts[places[0]]] else None
            passes = search(job, batch) if requests[0].settings.num_beams > 1 else speculate(job, batch, shared)
            yield from (batch for _ in passes)


def _inputs(
    model: Any,
    tokenizer: Any,
    prompts: Prompts,
    settings: Any = None,
    generation_config: bool = False,
    chat: bool = False,
    system: str | None = None,
    chat_template_kwargs: Any = None,
    **keywords: Any,
) -> tuple[list[list[int]], list[Settings], list[str]]:
    """Each prompt's ids, settings and name."""
    refuse_unknown(keywords, {*inspect.signature(Settings).parameters, *(generate.__kwdefaults__ or ())})
    listed = unpadded(prompts) if isinstance(prompts, Mapping) else as_list("prompts", prompts)
    template = Chat(chat, system, chat_template_kwargs)
    for_each = _for_each(len(listed), settings, keywords, model, generation_config)
    named = {name: checked(own, name, template) for name, own in zip(numbered(len(listed)), listed, strict=True)}
    if not isinstance(prompts, Mapping):
        pad, eos, bos = (getattr(tokenizer, f"{kind}_token_id", None) for kind in ("pad", "eos", "bos"))
        rows: dict[str, Any] = {name: own for name, own in named.items() if not isinstance(own[0], str | Mapping)}
        ends = end_ids(getattr(model, "generation_config", None))
        refuse_padding(rows, eos if pad is None else pad, [eos, bos, *ends])
    return [encode(tokenizer, own, name, template) for name, own in named.items()], for_each, list(named)


def _by_loop(job: Job, ids: Sequence[int]) -> list[list[int]]:
    # A draft source need not be hashable.
    keys: list[list[Any]] = []
    groups = collections.defaultdict(list)
    for index in ids:
        if (key := [getattr(job.requests[index].settings, name) for name in _SHARED]) not in keys:
            keys.append(key)
        groups[keys.index(key)].append(index)
    return list(groups.values())


def _for_each(count: int, given: Any, keywords: dict[str, Any], model: Any, generation_config: bool) -> list[Settings]:
    if not isinstance(generation_config, bool):
        raise TypeError("generation_config must be True or False; the config that is used is the model's")
    if given is None:
        return [Settings.from_model(model, **keywords) if generation_config else Settings(**keywords)] * count
    if generation_config:
        raise ValueError("settings leaves nothing to the generation config; build them with Settings.from_model")
    given = [given] * count if isinstance(given, Settings) else as_list("settings", given)
    if others := [own for own in given if not isinstance(own, Settings)]:
        raise TypeError(f"settings must be a list of Settings, got a {type(others[0]).__name__} in it")
    if len(given) != count:
        raise ValueError(f"there are {len(given)} settings for {count} prompts")
    replaced: dict[int, Settings] = {}
    for own in given:
        if id(own) not in replaced:
            replaced[id(own)] = dataclasses.replace(own, **keywords)
            # A keyword may be an iterator, which is spent by now.
            keywords = {name: getattr(replaced[id(own)], name) for name in keywords}
    return [replaced[id(own)] for own in given]
