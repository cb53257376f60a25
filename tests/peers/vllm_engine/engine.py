"""Starts vLLM as a user does, and runs requests through it."""

from typing import NamedTuple

import numpy as np
from vllm import LLM, SamplingParams
from vllm.platforms.cpu import CpuPlatform

from tests.peers.processes import in_new_process, require_loopback

MAX_LEN = 96


class Answer(NamedTuple):
    tokens: list[int]
    ending: tuple
    logprobs: list[dict[int, tuple[float, int]]]
    prompt_logprobs: list[dict[int, tuple[float, int]]]


class Run(NamedTuple):
    answers: dict[str, Answer]
    drafted: list[int]
    """For each batch."""
    accepted: list[int]
    log: list[str]


def run_engine(model, plugins, *batches, own_process=False, **settings):
    """Each batch maps names to a prompt and `SamplingParams`' arguments, and ends before the next begins."""
    environment = {"VLLM_PLUGINS": plugins, "VLLM_ENABLE_V1_MULTIPROCESSING": str(int(own_process))}
    result, log = in_new_process(environment | {"VLLM_CPU_OMP_THREADS_BIND": "nobind"}, _run, model, batches, settings)
    return Run(*result, log)


def _keep_async_scheduling():
    """It is the default on a GPU, and the CPU platform switches it off."""
    update = CpuPlatform.check_and_update_config

    def keeping(config):
        update(config)
        config.scheduler_config.async_scheduling = True

    CpuPlatform.check_and_update_config = staticmethod(keeping)


def _run(model, batches, settings):
    if settings.get("async_scheduling"):
        _keep_async_scheduling()
    llm = LLM(
        model,
        worker_extension_cls="tests.peers.vllm_engine.native_ops.Extension",
        max_model_len=MAX_LEN,
        # Few enough that slots are reused and long prompts come in chunks.
        max_num_seqs=4,
        max_num_batched_tokens=32,
        kv_cache_memory_bytes=2**27,
        enforce_eager=True,
        disable_log_stats=False,
        kernel_config={"enable_jit_warmup": False},
        compilation_config={"custom_ops": ["none"]},
        # In bf16 a pass over several tokens rounds otherwise than a pass over one.
        **{"dtype": "float32"} | settings,
    )
    require_loopback()
    answers, totals = {}, [(0, 0)]
    for batch in batches:
        prompts, params = zip(*((prompt, SamplingParams(**given)) for prompt, given in batch.values()), strict=True)
        answers |= zip(batch, map(_answer, llm.generate(list(prompts), list(params), use_tqdm=False)), strict=True)
        counters = {metric.name: metric.value for metric in llm.get_metrics() if hasattr(metric, "value")}
        totals.append([counters.get(f"vllm:spec_decode_num_{kind}_tokens", 0) for kind in ("draft", "accepted")])
    llm.llm_engine.engine_core.shutdown()
    return answers, *np.diff(totals, axis=0).T.tolist()


def _answer(output):
    (completion,) = output.outputs
    scores = (
        [{token: (each.logprob, each.rank) for token, each in place.items()} for place in places or () if place]
        for places in (completion.logprobs, output.prompt_logprobs)
    )
    return Answer(list(completion.token_ids), (completion.finish_reason, completion.stop_reason), *scores)
