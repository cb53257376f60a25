"""`check_stop` against vLLM's scheduler, which checks tokens, and its detokenizer, which checks strings."""

from types import SimpleNamespace

import torch
from vllm.sampling_params import SamplingParams
from vllm.v1.core.sched.utils import check_stop
from vllm.v1.engine.detokenizer import BaseIncrementalDetokenizer
from vllm.v1.request import Request, RequestStatus

import torch_specops as specops
from tests.peers.draws import seeded, seeds, table
from torch_specops import StopReason

TEXTS = ["a", "b", "ab", "bba", "", "é", "aéb"]
REASONS = {RequestStatus.FINISHED_STOPPED: StopReason.STOP_ID, RequestStatus.FINISHED_LENGTH_CAPPED: StopReason.LENGTH}


class Detokenizer(BaseIncrementalDetokenizer):
    def decode_next(self, next_token_id):
        return TEXTS[next_token_id]


def draw_tokens(rng, fewest):
    return rng.choices(range(len(TEXTS)), k=rng.randint(fewest, 5))


def our_stop(output, new, params, **strings):
    numbers = (torch.tensor([each]) for each in (len(new), len(output), params.min_tokens, params.max_tokens))
    stop = specops.check_stop(torch.tensor([new]), *numbers, specops.pack_token_ids([params.stop_token_ids]), **strings)
    return [int(each) for each in stop]


@seeds
def test_stop_ids_and_length_match(seed):
    rng, seen = seeded(seed), set()
    for _ in range(50):
        output, new = draw_tokens(rng, 0), draw_tokens(rng, 1)
        max_tokens = len(output) + rng.randint(1, 7)
        params = SamplingParams(
            max_tokens=max_tokens, min_tokens=rng.randint(0, max_tokens), stop_token_ids=rng.sample(range(12), 2)
        )
        request = Request("request", [0], params, None)
        request.append_output_token_ids(output)
        for token in new:
            request.append_output_token_ids(token)
            if check_stop(request, max_model_len=100):
                break
        kept, reason, index, _ = our_stop(output, new, params)
        assert kept == request.num_output_tokens - len(output)
        assert reason == REASONS.get(request.status, StopReason.NONE)
        assert (params.stop_token_ids[index] if index >= 0 else None) == request.stop_reason
        seen.add(reason)
    assert len(seen) == 3


@seeds
def test_stop_strings_match(seed):
    rng, seen = seeded(seed), set()
    vocab = specops.pack_vocab([text.encode() for text in TEXTS])
    for _ in range(100):
        prompt, output, new = draw_tokens(rng, 1), draw_tokens(rng, 0), draw_tokens(rng, 1)
        strings = ["".join(rng.choices("abé", k=rng.randint(1, 4))) for _ in range(3)]
        params = SamplingParams(stop=strings, min_tokens=rng.randint(0, 6), include_stop_str_in_output=True)
        theirs = Detokenizer(SimpleNamespace(sampling_params=params))
        if theirs.update(output, False):
            continue
        matched = theirs.update(new, False)
        tokens, lengths = table([prompt + output], 16)
        packed = specops.pack_stop_strings([strings])._asdict() | vocab._asdict()
        kept, reason, index, overshoot = our_stop(output, new, params, tokens=tokens, lengths=lengths, **packed)
        assert output + new[:kept] == theirs.token_ids
        assert (strings[index] if reason == StopReason.STOP_STRING else None) == matched
        text = "".join(TEXTS[token] for token in theirs.token_ids).encode()
        assert text[: len(text) - overshoot] == theirs.output_text.encode()
        seen.add(overshoot > 0)
    assert seen == {False, True}
