"""transformers: a tokenizer's byte table, and our loops behind `model.generate(custom_generate=...)`."""

import dataclasses
import inspect
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import torch
from torch import Tensor

from torch_specops.decoding.api import run
from torch_specops.decoding.architecture import CACHE_KEYWORDS, refuse_adapters
from torch_specops.decoding.completion import Completion, GenerationError, OnStep
from torch_specops.decoding.drafter import DraftSource
from torch_specops.decoding.generation_config import end_ids, keywords_of, not_implemented
from torch_specops.decoding.job import Job
from torch_specops.decoding.prompts import numbered, refuse_padding
from torch_specops.decoding.resolve import sample_seeds
from torch_specops.decoding.settings import Settings
from torch_specops.decoding.vocab import Vocab
from torch_specops.packing import Device, VocabTable, pack_vocab

# Options that reach us as neither a logits processor nor a stopping criterion, and must be left off.
_UNSUPPORTED = (
    "output_scores",
    "output_logits",
    "output_attentions",
    "output_hidden_states",
    "cache_implementation",
    "prefill_chunk_size",
    "compile_config",
    "low_memory",
    "token_healing",
    "penalty_alpha",
    "dola_layers",
    "diversity_penalty",
    "constraints",
    "force_words_ids",
    "prompt_lookup_num_tokens",
    "assistant_early_exit",
    "use_mtp",
)
# The processors and criteria that the ops stand in for, each with the option that makes transformers build it.
_BUILT_FROM = {
    "SequenceBiasLogitsProcessor": "sequence_bias",
    "RepetitionPenaltyLogitsProcessor": "repetition_penalty",
    "NoBadWordsLogitsProcessor": "bad_words_ids",
    "MinLengthLogitsProcessor": "min_length",
    "MinNewTokensLengthLogitsProcessor": "min_new_tokens",
    "SuppressTokensLogitsProcessor": "suppress_tokens",
    "TemperatureLogitsWarper": "temperature",
    "TopKLogitsWarper": "top_k",
    "TopPLogitsWarper": "top_p",
    "MinPLogitsWarper": "min_p",
    "MaxLengthCriteria": "max_length",
    "EosTokenCriteria": "eos_token_id",
}
# Arguments that `generate` accepts and then does not pass to a custom loop.
_WITHHELD = ("streamer", "assistant_model", "synced_gpus")


def vocab_table(tokenizer: Any, *, device: Device = None, special_tokens: bool = False) -> VocabTable:
    """The token-to-bytes table of `check_stop` for a Hugging Face tokenizer.

    Each token has the bytes that it adds in the middle of a text, which may be part of a character. Added tokens have
    their own text, but special ones only with `special_tokens`, which lets a stop string hold them. A tokenizer whose
    text no such table can reproduce is refused.
    """
    vocab = Vocab(tokenizer)
    return pack_vocab(vocab.spelled_bytes() if special_tokens else vocab.token_bytes, device=device)


def custom_generate(
    model: Any,
    input_ids: Tensor,
    logits_processor: Any,
    stopping_criteria: Any,
    generation_config: Any,
    *,
    drafts: DraftSource | None = None,
    seed: int | list[int] | None = None,
    stop: Iterable[str] | None = None,
    stop_tokenizer: Any = None,
    on_step: OnStep | None = None,
    json_schema: Mapping[str, Any] | bool | str | None = None,
    regex: str | None = None,
    choice: Iterable[str] | None = None,
    ebnf: str | None = None,
    thinking_budget: int | None = None,
    thinking_markers: Sequence[str | Sequence[int]] | None = None,
    **model_kwargs: Any,
) -> Any:
    """Pass this as `model.generate(..., custom_generate=custom_generate)`, with any of its keywords.

    Args:
        drafts: as in `Settings`.
        seed: one for all prompts, for each prompt, or for each sample. A prompt's samples differ. By default
            `torch.manual_seed` decides them.
        stop: stop strings. transformers' own `stop_strings` cannot be used: it drops `tokenizer` for a custom loop.
        stop_tokenizer: the tokenizer. Stop strings, grammars, thinking and the text in `on_step` need it.
        on_step: as in `torch_specops.generate`.
        json_schema, regex, choice, ebnf, thinking_budget, thinking_markers: as in `Settings`.

    Raises:
        NotImplementedError: for an option that this loop would otherwise have to ignore.
        GenerationError: as in `torch_specops.generate`, and if the model's context cuts an output short.
    """
    ours = {name: value for name, value in locals().items() if hasattr(Settings, name) and value is not None}
    config = generation_config
    if unsupported := _unsupported(config, [*logits_processor, *stopping_criteria], model_kwargs):
        raise NotImplementedError(f"torch_specops' custom_generate does not implement {', '.join(unsupported)}")
    # PEFT's `generate` hands us the inner model, with this method replaced by its own.
    refuse_adapters(getattr(model.prepare_inputs_for_generation, "__self__", model))
    max_tokens, beams = config.max_length - input_ids.shape[1], config.num_beams > 1
    settings = Settings(
        max_tokens=max_tokens,
        min_tokens=min(max((config.min_length or 0) - input_ids.shape[1], 0), max_tokens),
        stop_ids=end_ids(config),
        n_best=config.num_return_sequences if beams else 1,
        **keywords_of(config, beams=beams, sampled=bool(config.do_sample)),
        **ours,
    )
    # Even markers that are given as ids need it, to find the prompt's last turn.
    spelled: dict[str, Any] = {"stop": settings.stop, "a grammar": settings.grammar, "thinking": settings.markers}
    spelled["DraftModel's tokenizer"] = getattr(drafts, "tokenizer", None) is not None
    if stop_tokenizer is None and (names := [name for name, given in spelled.items() if given]):
        raise ValueError(f"{names[0]} needs stop_tokenizer, the model's tokenizer")

    # `generate` has already repeated each prompt for its beams or its samples.
    mask = model_kwargs.get("attention_mask")
    real = torch.ones_like(input_ids, dtype=torch.bool) if mask is None else mask.to(input_ids.device).bool()
    input_ids, real = input_ids[:: config.num_beams], real[:: config.num_beams]
    prompts = [row[kept].tolist() for row, kept in zip(input_ids, real, strict=True)]
    samples = 1 if beams else config.num_return_sequences
    settings = dataclasses.replace(settings, seed=_seeds(settings.seed, len(prompts) // samples, samples))
    names = [name for name in numbered(len(prompts) // samples) for _ in range(samples)]
    if _generate_arguments().get("kwargs", {}).get("attention_mask") is None and config._pad_token_tensor is not None:
        # transformers infers no mask where the pad id also ends a sequence.
        markers = [config.bos_token_id, *end_ids(config)]
        refuse_padding(dict(zip(names, prompts, strict=True)), int(config._pad_token_tensor), markers)
    job = Job(model, stop_tokenizer, prompts, [settings] * len(prompts), names)
    completions = run(job, on_step)
    _refuse_cut_outputs(job)
    return _output(config, input_ids, completions)


def _refuse_cut_outputs(job: Job) -> None:
    """transformers would go on past the context, and padded sequences cannot say that we did not."""
    for request in job.requests:
        own = request.completion
        if request.max_tokens < request.settings.max_tokens and any(
            hypothesis.finish_reason == "length" for hypothesis in own.beams or [own]
        ):
            own.finish_reason = "error"
            own.error = (
                f"{request.name} filled the model's context of {job.context} after {request.max_tokens} new tokens, "
                f"of the {request.settings.max_tokens} that were asked for"
            )
    if any(completion.error for completion in job.completions):
        raise GenerationError(job.completions)


def _unsupported(config: Any, stages: list[Any], model_kwargs: dict[str, Any]) -> list[str]:
    caller = _generate_arguments()
    names = [name for name in _WITHHELD if caller.get(name)]
    names += [name for name in _UNSUPPORTED if getattr(config, name, None)]
    # A caller's own processor may be of a class that we know, but with other values than the config's.
    own = [*(caller.get("logits_processor") or ()), *(caller.get("stopping_criteria") or ())]
    for stage in stages:
        name = type(stage).__name__
        if stage in own or name not in _BUILT_FROM or getattr(config, _BUILT_FROM[name]) is None:
            names.append(name)

    names += not_implemented(config)
    if (config.num_beam_groups or 1) > 1:
        names.append("num_beam_groups")
    if any(caller.get("kwargs", {}).get(name) is not None for name in CACHE_KEYWORDS):
        names.append("a cache of the caller's")
    if caller.get("kwargs", {}).get("position_ids") is not None:
        names.append("position_ids")
    prepared = ("attention_mask", "position_ids", "use_cache", "logits_to_keep", *CACHE_KEYWORDS)
    # A multimodal model gets an empty dict for its encoders' outputs.
    return names + [name for name, value in model_kwargs.items() if name not in prepared and value not in (None, {})]


def _generate_arguments() -> dict[str, Any]:
    """The calling `generate`'s own variables: the only way to notice a streamer, whose reader would wait forever."""
    frame = inspect.currentframe()
    while frame is not None:
        if frame.f_code.co_name == "generate" and frame.f_globals["__name__"] == "transformers.generation.utils":
            return dict(frame.f_locals)
        frame = frame.f_back
    return {}


def _seeds(seed: int | Sequence[int] | None, num_prompts: int, samples: int) -> Sequence[int] | None:
    """A seed for each sample."""
    if seed is None or (isinstance(seed, Sequence) and len(seed) == num_prompts * samples):
        return seed
    seeds = seed if isinstance(seed, Sequence) else [seed] * num_prompts
    if len(seeds) != num_prompts:
        raise ValueError(f"there are {len(seeds)} seeds for {num_prompts} prompts")
    return [drawn for own in seeds for drawn in sample_seeds(int(own), samples)]


def _output(config: Any, input_ids: Tensor, completions: list[Completion]) -> Any:
    from transformers.generation.utils import GenerateBeamDecoderOnlyOutput, GenerateDecoderOnlyOutput

    outputs = [hypothesis.token_ids for completion in completions for hypothesis in completion.beams or [completion]]
    if config.num_beams > 1:
        input_ids = input_ids.repeat_interleave(config.num_return_sequences, dim=0)
        if len(outputs) < len(input_ids):
            raise ValueError(f"the bans leave fewer than {config.num_return_sequences} sequences for a prompt")
    width, pad = max(map(len, outputs)), config._pad_token_tensor
    if pad is None and any(len(tokens) < width for tokens in outputs):
        raise ValueError("sequences of different lengths need a pad_token_id")
    if config.num_beams > 1 and config._eos_token_tensor is not None:
        # transformers' beam search pads with the first end-of-sequence id where the pad id is 0.
        pad = pad or config._eos_token_tensor[0]
    padded = [tokens + [int(pad) for _ in range(width - len(tokens))] for tokens in outputs]
    sequences = torch.cat([input_ids, input_ids.new_tensor(padded)], dim=1)
    if not config.return_dict_in_generate:
        return sequences
    output_type: Any = GenerateBeamDecoderOnlyOutput if config.num_beams > 1 else GenerateDecoderOnlyOutput
    return output_type(sequences=sequences)
