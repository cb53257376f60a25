"""Starts a real vLLM 0.32 or 0.33 engine twice, and checks that our drafts are accepted and change no greedy token.

Run `python -m tests.peers.run_engine` in an environment whose vLLM can start an engine on a CPU.
"""

import multiprocessing
import os
from concurrent.futures import ProcessPoolExecutor

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
PROMPTS = [
    "The ferry leaves the north pier at six and returns at nine.\n" * 2 + "The ferry",
    "def add(a, b):\n    return a + b\n\ndef sub(a, b):\n    return a - b\n\ndef mul(",
    "The capital of France is",
]
OUR_PROPOSER = {
    "speculative_config": {
        "method": "custom_class",
        "model": "torch_specops.integrations.vllm.NgramProposer",
        "num_speculative_tokens": 5,
    },
    "additional_config": {"specops": {"prompt_lookup_min": 2, "prompt_lookup_max": 4}},
}


def decode(settings: dict) -> tuple[list[list[int]], dict[str, int]]:
    """Each prompt's greedy tokens, and the engine's own counters."""
    os.environ["VLLM_ENABLE_V1_MULTIPROCESSING"] = "0"
    from vllm import LLM, SamplingParams

    # In fp32, because in bf16 a pass over several tokens rounds otherwise than a pass over one.
    llm = LLM(
        MODEL,
        dtype="float32",
        max_model_len=128,
        kv_cache_memory_bytes=2**28,
        enforce_eager=True,
        disable_log_stats=False,
        **settings,
    )
    outputs = llm.generate(PROMPTS, SamplingParams(temperature=0, max_tokens=32), use_tqdm=False)
    counters = {metric.name: metric.value for metric in llm.get_metrics() if hasattr(metric, "value")}
    return [list(output.outputs[0].token_ids) for output in outputs], counters


def decode_in_new_process(settings: dict) -> tuple[list[list[int]], dict[str, int]]:
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(decode, settings).result()


def main() -> None:
    plain, _ = decode_in_new_process({})
    speculative, counters = decode_in_new_process(OUR_PROPOSER)
    drafted, accepted = (counters[f"vllm:spec_decode_num_{kind}_tokens"] for kind in ("draft", "accepted"))
    assert speculative == plain, f"drafts changed the output from {plain} to {speculative}"
    assert 0 < accepted < drafted, f"expected both accepted and rejected drafts, got {accepted} of {drafted}"
    print(f"{sum(map(len, plain))} greedy tokens are unchanged; {accepted} of {drafted} drafts were accepted")


if __name__ == "__main__":
    main()
