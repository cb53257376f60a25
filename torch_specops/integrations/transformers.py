"""transformers: a tokenizer's byte table, and our loops behind `model.generate(custom_generate=...)`."""

import inspect
from typing import Any

import torch
from torch import Tensor

from torch_specops.decoding.api import run
from torch_specops.decoding.architecture import CACHE_KEYWORDS
from torch_specops.decoding.completion import Completion, OnStep
from torch_specops.decoding.drafter import DraftSource
from torch_specops.decoding.job import Job
from torch_specops.decoding.settings import Settings
from torch_specops.decoding.vocab import token_bytes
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
    "token_healing",
    "low_memory",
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


def vocab_table(tokenizer: Any, *, device: Device = None) -> VocabTable:
    """The token-to-bytes table of `check_stop` for a Hugging Face tokenizer.

    Each token has the bytes that it adds in the middle of a text, which may be part of a character. Special tokens
    have none; other added tokens have their own text.
    """
    return pack_vocab(token_bytes(tokenizer), device=device)


def custom_generate(
    model: Any,
    input_ids: Tensor,
    logits_processor: Any,
    stopping_criteria: Any,
    generation_config: Any,
    *,
    drafts: DraftSource | None = None,
    seed: int | list[int] | None = None,
    stop: list[str] | None = None,
    stop_tokenizer: Any = None,
    on_step: OnStep | None = None,
    **model_kwargs: Any,
) -> Any:
    """Pass this as `model.generate(..., custom_generate=custom_generate)`, with any of its keywords.

    Args:
        drafts: as in `Settings`.
        seed: as in `Settings`. By default `torch.manual_seed` decides the samples.
        stop: stop strings. transformers' own `stop_strings` cannot be used: it drops `tokenizer` for a custom loop.
        stop_tokenizer: the tokenizer, if there are stop strings.
        on_step: as in `torch_specops.generate`.

    Raises:
        NotImplementedError: for an option that this loop would otherwise have to ignore.
    """
    config = generation_config
    if unsupported := _unsupported(config, [*logits_processor, *stopping_criteria], model_kwargs):
        raise NotImplementedError(f"torch_specops' custom_generate does not implement {', '.join(unsupported)}")
    if stop and stop_tokenizer is None:
        raise ValueError("stop needs stop_tokenizer, the model's tokenizer")
    settings = _settings(config, input_ids.shape[1], drafts=drafts, seed=seed, stop=stop or ())

    # `generate` has already repeated each prompt for its beams or its samples.
    mask = model_kwargs.get("attention_mask")
    real = torch.ones_like(input_ids, dtype=torch.bool) if mask is None else mask.to(input_ids.device).bool()
    input_ids, real = input_ids[:: config.num_beams], real[:: config.num_beams]
    prompts = [row[kept].tolist() for row, kept in zip(input_ids, real, strict=True)]
    completions = run(Job(model, prompts, settings, token_bytes(stop_tokenizer) if stop else ()), on_step)
    return _output(config, input_ids, completions)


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

    if config.num_beams > 1 and config.do_sample:
        names.append("do_sample with num_beams")
    if (config.num_beam_groups or 1) > 1:
        names.append("num_beam_groups")
    if any(len(token_ids) > 1 for token_ids in _sequence_bias(config)):
        names.append("sequence_bias for more than one token")
    if config.do_sample and config.min_p and config.top_p is not None and config.top_p < 1:
        names.append("min_p with top_p (the ops cut in the other order)")
    if any(caller.get("kwargs", {}).get(name) is not None for name in CACHE_KEYWORDS):
        names.append("a cache of the caller's")
    if caller.get("kwargs", {}).get("position_ids") is not None:
        names.append("position_ids")
    prepared = ("attention_mask", "position_ids", "use_cache", "logits_to_keep", *CACHE_KEYWORDS)
    return names + [name for name, value in model_kwargs.items() if name not in prepared and value is not None]


def _generate_arguments() -> dict[str, Any]:
    """The calling `generate`'s own variables: the only way to notice a streamer, whose reader would wait forever."""
    frame = inspect.currentframe()
    while frame is not None:
        if frame.f_code.co_name == "generate" and frame.f_globals["__name__"] == "transformers.generation.utils":
            return dict(frame.f_locals)
        frame = frame.f_back
    return {}


def _sequence_bias(config: Any) -> dict[tuple[int, ...], float]:
    pairs = config.sequence_bias.items() if isinstance(config.sequence_bias, dict) else config.sequence_bias or ()
    return {tuple(token_ids): bias for token_ids, bias in pairs}


def _settings(config: Any, input_length: int, **ours: Any) -> Settings:
    stop_ids = [] if config.eos_token_id is None else torch.as_tensor(config.eos_token_id).flatten().tolist()
    # transformers never bans an end-of-sequence token as a bad word.
    bad_words = [word for word in config.bad_words_ids or () if len(word) > 1 or word[0] not in stop_ids]
    max_tokens = config.max_length - input_length
    mode: dict[str, Any] = {}
    if config.num_beams > 1:
        mode = {name: getattr(config, name) for name in ("num_beams", "length_penalty", "early_stopping")}
        mode["n_best"] = config.num_return_sequences
    elif config.do_sample:
        mode = {name: getattr(config, name) for name in ("top_k", "top_p", "min_p")}
        mode["temperature"] = 1.0 if config.temperature is None else config.temperature
    return Settings(
        max_tokens=max_tokens,
        min_tokens=min(max((config.min_length or 0) - input_length, 0), max_tokens),
        stop_ids=stop_ids,
        repetition_penalty=config.repetition_penalty or 1.0,
        bad_words=bad_words + [[token] for token in config.suppress_tokens or ()],
        logit_bias={token: bias for (token,), bias in _sequence_bias(config).items()},
        **{name: value for name, value in mode.items() if value is not None},
        **ours,
    )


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
