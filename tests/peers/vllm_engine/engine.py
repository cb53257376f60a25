"""Starts vLLM as a user does, and runs requests through it."""

from typing import NamedTuple

from vllm import LLM, SamplingParams
from vllm.v1.sample.ops import topk_topp_sampler

from tests.peers.processes import in_new_process, require_loopback
from tests.peers.vllm_engine import native_ops

MAX_LEN = 96


class Answer(NamedTuple):
    tokens: list[int]
    ending: tuple
    logprobs: list[dict[int, tuple[float, int]]]
    prompt_logprobs: list[dict[int, tuple[float, int]]]


class Run(NamedTuple):
    answers: dict[str, Answer]
    drafted: int
    accepted: int
    log: list[str]


def run_engine(model, plugins, *batches, **settings):
    """Each batch maps names to a prompt and `SamplingParams`' arguments, and ends before the next begins."""
    environment = {"VLLM_PLUGINS": plugins, "VLLM_ENABLE_V1_MULTIPROCESSING": "0"}
    result, log = in_new_process(environment | {"VLLM_CPU_OMP_THREADS_BIND": "nobind"}, _run, model, batches, settings)
    return Run(*result, log)


def _run(model, batches, settings):
    native_ops.install()
    # The interpreter cannot run vLLM's top-k and top-p kernel, so vLLM takes its PyTorch version.
    topk_topp_sampler.HAS_TRITON = False
    llm = LLM(
        model,
        # In bf16 a pass over several tokens rounds otherwise than a pass over one.
        dtype="float32",
        max_model_len=MAX_LEN,
        # Few enough that slots are reused and long prompts come in chunks.
        max_num_seqs=4,
        max_num_batched_tokens=32,
        kv_cache_memory_bytes=2**27,
        enforce_eager=True,
        disable_log_stats=False,
        kernel_config={"enable_jit_warmup": False},
        compilation_config={"custom_ops": ["none"]},
        **settings,
    )
    require_loopback()
    answers = {}
    for batch in batches:
        prompts, params = zip(*((prompt, SamplingParams(**given)) for prompt, given in batch.values()), strict=True)
        answers |= zip(batch, map(_answer, llm.generate(list(prompts), list(params), use_tqdm=False)), strict=True)
    counters = {metric.name: metric.value for metric in llm.get_metrics() if hasattr(metric, "value")}
    return answers, *(counters.get(f"vllm:spec_decode_num_{kind}_tokens", 0) for kind in ("draft", "accepted"))


def _answer(output):
    (completion,) = output.outputs
    scores = (
        [{token: (each.logprob, each.rank) for token, each in place.items()} for place in places or () if place]
        for places in (completion.logprobs, output.prompt_logprobs)
    )
    return Answer(list(completion.token_ids), (completion.finish_reason, completion.stop_reason), *scores)
