"""A transformers `GenerationConfig` as keywords of `Settings`."""

import copy
from typing import Any

import torch

FILTERS = ("top_k", "top_p", "min_p")
# Options that would change the tokens, with the value at which they do not.
_NOT_IMPLEMENTED = {
    "begin_suppress_tokens": [],
    "encoder_no_repeat_ngram_size": 0,
    "encoder_repetition_penalty": 1,
    "exponential_decay_length_penalty": None,
    "forced_bos_token_id": None,
    "forced_eos_token_id": None,
    "guidance_scale": 1,
    "no_repeat_ngram_size": 0,
    "num_beam_groups": 1,
    "penalty_alpha": 0,
    "watermarking_config": None,
}
_NOT_WITH_SAMPLING = {"epsilon_cutoff": 0, "eta_cutoff": 0, "top_h": None, "typical_p": 1}
_NOT_WITH_BEAMS = {"renormalize_logits": False}


def recommended(config: Any, given: dict[str, Any]) -> dict[str, Any]:
    """The `given` keywords, and the config's values for the others. `given` may switch sampling or beams on and off."""
    beams = given.get("num_beams", 1 if given.get("temperature") else config.num_beams or 1) != 1
    sampled = bool(given.get("temperature", config.do_sample)) and not beams
    # Only what the given keywords leave in force is refused.
    left = copy.copy(config)
    if given.keys() & {"temperature", "num_beams"}:
        left.do_sample, left.num_beams = sampled, 1
    for name in given.keys() & FILTERS:
        setattr(left, name, None)
    refused = _NOT_IMPLEMENTED | (_NOT_WITH_SAMPLING if sampled else {}) | (_NOT_WITH_BEAMS if beams else {})
    names = [name for name, off in refused.items() if getattr(config, name, None) not in (None, off)]
    if names := names + not_implemented(left):
        raise ValueError(f"the model's generation config sets {', '.join(names)}, which generate does not implement")
    stop = [config.stop_strings] if isinstance(config.stop_strings, str) else config.stop_strings
    keywords = {"max_tokens": config.max_new_tokens, "min_tokens": config.min_new_tokens, "stop": stop}
    if sampled and config.do_sample:
        keywords["top_k"] = 50  # transformers' default.
    return _present(keywords) | keywords_of(config, beams=beams, sampled=sampled) | given


def keywords_of(config: Any, *, beams: bool, sampled: bool) -> dict[str, Any]:
    """The penalties and bans, and the options of beam search or of sampling."""
    # transformers never bans an end-of-sequence token as a bad word.
    words = [word for word in config.bad_words_ids or () if len(word) > 1 or word[0] not in end_ids(config)]
    keywords = {
        "repetition_penalty": config.repetition_penalty,
        "bad_words": words + [[token] for token in config.suppress_tokens or ()],
        "logit_bias": {token: bias for (token,), bias in _sequence_bias(config).items()},
    }
    if beams:
        keywords |= {name: getattr(config, name) for name in ("num_beams", "length_penalty", "early_stopping")}
    elif sampled:
        keywords |= {name: getattr(config, name) for name in FILTERS}
        keywords["temperature"] = 1.0 if config.temperature is None else config.temperature
    return _present(keywords)


def not_implemented(config: Any) -> list[str]:
    """The values of implemented options for which the ops would not do what transformers does."""
    refused = {
        "do_sample with num_beams": config.do_sample and (config.num_beams or 1) > 1,
        "sequence_bias for more than one token": any(len(token_ids) > 1 for token_ids in _sequence_bias(config)),
        "min_p with top_p (the ops filter in the other order)": (
            config.do_sample and config.min_p and config.top_p is not None and config.top_p < 1
        ),
    }
    return [name for name, is_set in refused.items() if is_set]


def end_ids(config: Any) -> list[int]:
    eos = getattr(config, "eos_token_id", None)
    return [] if eos is None else torch.as_tensor(eos).flatten().tolist()


def _sequence_bias(config: Any) -> dict[tuple[int, ...], float]:
    pairs = config.sequence_bias.items() if isinstance(config.sequence_bias, dict) else config.sequence_bias or ()
    return {tuple(token_ids): bias for token_ids, bias in pairs}


def _present(keywords: dict[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in keywords.items() if value is not None}
