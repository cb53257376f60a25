"""The logits ops on vLLM's own state tensors, with no tensor op in between, against vLLM's Triton kernels."""

import pytest
import torch
from vllm.sampling_params import SamplingParams, StructuredOutputsParams
from vllm.v1.worker.gpu.sample.logprob import compute_topk_scores
from vllm.v1.worker.gpu.structured_outputs import _apply_grammar_bitmask_kernel

import torch_specops as specops
from tests.peers.draws import seeded, seeds
from tests.peers.vllm_v2.builders import VOCAB, K, context, reused_runner


def some_ids(rng, most):
    return rng.sample(range(12), rng.randint(0, most))


def history_of(runner, batch):
    """The arguments that the penalties and the bad words share."""
    states = runner.states
    return {
        "cu_rows": batch.cu_num_logits,
        "tokens": states.all_token_ids.gpu,
        "lengths": states.total_len.gpu,
        "prompt_lengths": states.prompt_len.gpu,
        "drafts": batch.input_ids,
        "slots": batch.idx_mapping,
        "param_slots": batch.idx_mapping,
        "flat_drafts": True,
    }


@seeds
@pytest.mark.parametrize("used", ["allowed", "bias", "min_tokens", "allowed bias min_tokens"])
def test_allowed_ids_bias_and_min_tokens_match(seed, used):
    def draw_params(rng):
        return SamplingParams(
            allowed_token_ids=some_ids(rng, 4) or None if "allowed" in used else None,
            logit_bias={token: rng.uniform(-9, 9) for token in some_ids(rng, 6)} if "bias" in used else None,
            min_tokens=rng.randint(2, 10) if "min_tokens" in used else 0,
            stop_token_ids=some_ids(rng, 8),
            # Only then does vLLM, like us, spare a row in which nothing but stop ids is left.
            structured_outputs=StructuredOutputsParams(json_object=True),
        )

    runner, batch, logits = reused_runner(seeded(seed), draw_params)
    state, ours = runner.bias, logits.clone()
    rows, by_slot = (ours, batch.cu_num_logits), {"param_slots": batch.idx_mapping}
    specops.apply_allowed_tokens_(
        *rows, state.allowed_token_ids.gpu, num_ids=state.num_allowed_token_ids.gpu, **by_slot
    )
    specops.apply_logit_bias_(
        *rows, state.logit_bias_token_ids.gpu, state.logit_bias.gpu, num_ids=state.num_logit_bias.gpu, **by_slot
    )
    # vLLM counts the prompt in both lengths, which leaves their difference as it is.
    lengths = runner.states.total_len.gpu, state.min_lens.gpu
    specops.apply_min_tokens_(
        *rows, *lengths, state.stop_token_ids.gpu, num_stop_ids=state.num_stop_token_ids.gpu, **by_slot
    )
    assert torch.equal(ours, state.apply(logits.clone(), context(batch)))
    assert not torch.equal(ours, logits)


@seeds
def test_penalties_match_to_rounding(seed):
    def draw_params(rng):
        return SamplingParams(
            repetition_penalty=rng.choice([1.0, 0.7, 1.3]),
            frequency_penalty=rng.choice([0.0, -0.4, 0.9]),
            presence_penalty=rng.choice([0.0, -1.1, 0.6]),
        )

    runner, batch, logits = reused_runner(seeded(seed), draw_params)
    state, ours = runner.penalties, logits.clone()
    specops.apply_penalties_(
        ours,
        **history_of(runner, batch),
        repetition=state.repetition_penalty.gpu,
        frequency=state.frequency_penalty.gpu,
        presence=state.presence_penalty.gpu,
    )
    theirs = state.apply(logits.clone(), context(batch))
    # vLLM multiplies by the rounded reciprocal where we divide. Each side rounds at most five times, and no
    # intermediate is larger than the result plus the scaled logit.
    rounding = 5 * torch.finfo(torch.float32).eps * (theirs.abs() + logits.abs() / 0.7 + 1.1)
    assert ((ours - theirs).abs() <= rounding).all()
    assert torch.equal(ours == logits, theirs == logits) and not torch.equal(ours, logits)


@seeds
def test_bad_words_match(seed):
    def draw_params(rng):
        params = SamplingParams()
        # The front end fills this from the tokenizer.
        params._bad_words_token_ids = [
            [*rng.choices(range(4), k=rng.randint(0, 3)), rng.randrange(VOCAB)] for _ in range(rng.randint(0, 12))
        ]
        return params

    runner, batch, logits = reused_runner(seeded(seed), draw_params)
    state, ours = runner.bad_words, logits.clone()
    specops.apply_bad_words_(
        ours,
        **history_of(runner, batch),
        word_tokens=state.bad_word_token_ids.gpu,
        word_offsets=state.bad_word_offsets.gpu,
        num_words=state.num_bad_words.gpu,
    )
    assert torch.equal(ours, state.apply(logits.clone(), context(batch)))
    assert ours.isinf().any()


@seeds
def test_min_p_top_k_and_top_p_cut_the_same_tokens(seed, monkeypatch):
    # The interpreter cannot run vLLM's top-k and top-p kernel, so this takes vLLM's PyTorch version of those two.
    monkeypatch.setattr("vllm.v1.sample.ops.topk_topp_sampler.HAS_TRITON", False)

    def draw_params(rng):
        cuts = {"top_k": rng.choice([0, 1, 20]), "top_p": rng.choice([1, 0.5, 0.9]), "min_p": rng.choice([0, 0.05])}
        return SamplingParams(temperature=rng.choice([0, 0.6, 1, 1.7]), **cuts)

    runner, batch, logits = reused_runner(seeded(seed), draw_params)
    state, ours = runner.sampler.sampling_states, logits.clone()
    specops.apply_top_k_top_p_(
        ours,
        batch.cu_num_logits,
        state.temperature.gpu,
        top_k=state.top_k.gpu,
        top_p=state.top_p.gpu,
        min_p=state.min_p.gpu,
        param_slots=batch.idx_mapping,
    )
    theirs = runner.sampler.apply_sampling_params(logits, **vars(context(batch)))
    assert torch.equal(ours.isinf(), theirs.isinf()) and ours.isinf().any()


@seeds
def test_the_grammar_bitmask_matches_when_the_device_kept_fewer_drafts_than_were_planned(seed):
    rng = seeded(seed)
    _, batch, logits = reused_runner(rng, lambda rng: SamplingParams())
    with_grammar, words = rng.sample(range(batch.num_reqs), 4), -(-VOCAB // 32)
    bitmask = torch.randint(-(2**31), 2**31, (len(with_grammar) * (K + 1), words), dtype=torch.int32)
    mask_starts = torch.full((batch.num_reqs,), -1)
    mask_starts[with_grammar] = torch.arange(len(with_grammar)) * (K + 1)
    ours, theirs = logits.clone(), logits.clone()
    specops.apply_grammar_bitmask_(ours, batch.cu_num_logits, bitmask, mask_starts)
    # vLLM's launcher needs a CUDA stream, so this launches its kernel as that does.
    mapping = torch.tensor([request * (K + 1) + j for request in with_grammar for j in range(K + 1)])
    _apply_grammar_bitmask_kernel[(len(bitmask), 1)](
        theirs, VOCAB, mapping, batch.cu_num_logits, bitmask, words, VOCAB, MASK_STRIDE=K + 1, BLOCK_SIZE=8192
    )
    assert torch.equal(ours, theirs) and ours.isinf().any()


@seeds
def test_logprobs_ranks_and_top_tokens_match(seed):
    _, batch, logits = reused_runner(seeded(seed), lambda rng: SamplingParams())
    counts = batch.cu_num_logits.diff()
    sampled, real = torch.randint(VOCAB, (batch.num_reqs, K + 1)), torch.arange(K + 1) < counts[:, None]
    # vLLM leaves the rest of each row of sampled tokens uninitialised.
    sampled[~real] = 2**40
    ours = specops.token_logprobs(logits, batch.cu_num_logits, sampled, 5, num_tokens=counts)
    theirs = compute_topk_scores(logits, 5, sampled[real])
    assert ours.ranks[real].tolist() == theirs.selected_token_ranks.tolist()
    assert ours.top_ids[real].tolist() == theirs.logprob_token_ids[:, 1:].tolist()
    logprobs = torch.cat([ours.token_logprobs[real][:, None], ours.top_logprobs[real]], 1)
    # Each side sums VOCAB terms in fp32 in its own order, and then rounds two subtractions.
    rounding = torch.finfo(torch.float32).eps * (VOCAB + 2 * theirs.logprobs.abs())
    assert ((logprobs - theirs.logprobs).abs() <= rounding).all()


def test_difference_tied_tokens_share_the_best_rank_and_vllms_share_the_worst():
    logits, token = torch.tensor([[1.0, 1.0, 1.0, 0.0]]), torch.tensor([1])
    assert specops.token_logprobs(logits, torch.tensor([0, 1]), token[None], 0).ranks.item() == 1
    assert compute_topk_scores(logits, 0, token).selected_token_ranks.item() == 3
