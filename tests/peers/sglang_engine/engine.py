"""Starts SGLang as a user does, with its scheduler and detokenizer in processes of their own."""

import multiprocessing
import tempfile
from typing import NamedTuple
from unittest import mock

from tests.peers import no_torchvision  # noqa: F401
from tests.peers.processes import in_new_process, require_loopback
from tests.peers.sglang_engine import native_ops  # noqa: F401

# isort: split
from sglang.srt.entrypoints.engine import Engine
from sglang.srt.managers.scheduler_components import request_receiver
from sglang.srt.runtime_context import override_platform

# Every request gets this in place of a secret seed, so that its text can be predicted.
SEED = 7


class Run(NamedTuple):
    answers: dict[str, dict]
    log: list[str]


def run_engine(model, plugins, requests, in_turn=(), **settings):
    """`requests` maps names to a prompt's tokens and its sampling parameters.

    They run together. Those of `in_turn`, which also have a cache salt, follow one at a time.
    """
    with tempfile.TemporaryDirectory() as folder:
        # By default the ranks meet on a port that is open on every interface.
        environment = {"SGLANG_PLUGINS": plugins, "SGLANG_DISTRIBUTED_INIT_METHOD_OVERRIDE": f"file://{folder}/ranks"}
        return Run(*in_new_process(environment, _run, model, requests, dict(in_turn), settings))


def _run(model, requests, in_turn, settings):
    # Forked processes inherit the stand-ins, and need not import SGLang again.
    multiprocessing.set_start_method("fork", force=True)
    multiprocessing.set_start_method = mock.Mock()
    request_receiver.secrets = mock.Mock(randbits=lambda bits: SEED)
    # Only this attention takes a tree mask on a CPU, and its kernel is a stand-in anyway.
    override_platform(has_amx=True).__enter__()
    engine = Engine(
        model_path=model,
        device="cpu",
        attention_backend="intel_amx",
        context_length=128,
        max_total_tokens=2048,
        # Few enough that slots are reused and long prompts come in chunks.
        max_running_requests=3,
        chunked_prefill_size=32,
        host="127.0.0.1",
        # Never bound. Naming one keeps SGLang from probing for a free port.
        nccl_port=29500,
        **{"dtype": "float32"} | settings,
    )
    try:
        require_loopback()
        prompts, params = map(list, zip(*requests.values(), strict=True))
        outputs = engine.generate(input_ids=prompts, sampling_params=params, return_logprob=True, top_logprobs_num=4)
        answers = dict(zip(requests, outputs, strict=True))
        for name, (prompt, params, salt) in in_turn.items():
            # Only a stream shows the tokens before an error.
            given = {"input_ids": prompt, "sampling_params": params, "cache_salt": salt, "return_logprob": True}
            *_, answers[name] = engine.generate(**given, stream=True)
        return answers
    finally:
        engine.shutdown()
