"""vLLM's state tables as the step's arguments. A logits processor that no request of the batch uses is left out."""

from typing import Any

from torch import Tensor

from torch_specops.step import Controls, History, Sampling, Stops


def history(states: Any, batch: Any) -> History:
    # vLLM appends the tokens itself, to the same places, and must find the lengths as they were.
    return History(states.all_token_ids.gpu, states.total_len.gpu.clone(), states.prompt_len.gpu, batch.idx_mapping)


def sampling(sampler: Any, batch: Any) -> Sampling:
    settings = sampler.sampling_states
    return Sampling(
        settings.temperature.gpu,
        settings.seeds.gpu,
        top_k=_if_used(settings.top_k, batch, off=settings.vocab_size),
        top_p=_if_used(settings.top_p, batch, off=1),
        min_p=_if_used(settings.min_p, batch, off=0),
    )


def stops(sampler: Any, batch: Any, zeros: Tensor) -> Stops:
    """Only `min_tokens`, and the end of the history's table. vLLM's scheduler ends the requests."""
    states, state = sampler.req_states, sampler.logits_processors[0]
    room = states.all_token_ids.gpu.shape[1] - states.prompt_len.gpu
    if (counts := _if_used(state.num_stop_token_ids, batch, off=0)) is None:
        return Stops(zeros, room, state.stop_token_ids.gpu[:, :0])
    return Stops(state.min_lens.gpu - states.prompt_len.gpu, room, state.stop_token_ids.gpu, num_stop_ids=counts)


def controls(sampler: Any, batch: Any) -> Controls:
    lists, penalties, words = sampler.logits_processors
    used: dict[str, Tensor | None] = {
        "repetition": _if_used(penalties.repetition_penalty, batch, off=1),
        "frequency": _if_used(penalties.frequency_penalty, batch, off=0),
        "presence": _if_used(penalties.presence_penalty, batch, off=0),
    }
    if (counts := _if_used(lists.num_logit_bias, batch, off=0)) is not None:
        used |= {"bias_ids": lists.logit_bias_token_ids.gpu, "bias": lists.logit_bias.gpu, "num_bias_ids": counts}
    if (counts := _if_used(lists.num_allowed_token_ids, batch, off=0)) is not None:
        used |= {"allowed_ids": lists.allowed_token_ids.gpu, "num_allowed_ids": counts}
    if (counts := _if_used(words.num_bad_words, batch, off=0)) is not None:
        used |= {"word_tokens": words.bad_word_token_ids.gpu, "word_offsets": words.bad_word_offsets.gpu}
        used |= {"num_words": counts}
    return Controls(**used)


def _if_used(table: Any, batch: Any, off: float) -> Tensor | None:
    """Asks the host's copy of the table, so as not to wait for the device."""
    on_device: Tensor = table.gpu
    return on_device if (table.np[batch.idx_mapping_np] != off).any() else None
