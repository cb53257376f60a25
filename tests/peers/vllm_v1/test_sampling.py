"""Our ops against the first runner's min_tokens and greedy rejection sampler, and `grammar_invalid_drafts`."""

from types import SimpleNamespace

import numpy as np
import pytest
import torch
from vllm.v1.sample.rejection_sampler import rejection_sample
from vllm.v1.worker.gpu.structured_outputs import grammar_invalid_drafts

import torch_specops as specops
from benchmarks.engines.vllm_v1 import min_tokens_processor
from tests.peers.draws import seeded, seeds

BATCH, K, VOCAB = 24, 4, 37


def layout(rng):
    """Each request's draft count, `cu_rows`, and which rows are a request's last, which vLLM calls the bonus."""
    counts = [rng.randint(0, K) for _ in range(BATCH)]
    cu_rows = specops.cu_rows_from_counts([count + 1 for count in counts])
    bonus = torch.zeros(int(cu_rows[-1]), dtype=torch.bool)
    bonus[cu_rows[1:] - 1] = True
    return counts, cu_rows, bonus


def both_min_tokens(logits, counts, num_generated, min_tokens, stop_ids, grammar):
    """Our rows and vLLM's, in our order."""
    cu_rows = specops.cu_rows_from_counts([count + 1 for count in counts])
    ours, theirs = logits.clone(), torch.empty_like(logits)
    rules = torch.tensor(num_generated), torch.tensor(min_tokens), specops.pack_token_ids(stop_ids)
    specops.apply_min_tokens_(ours, cu_rows, *rules)
    processor = min_tokens_processor(num_generated, min_tokens, stop_ids, grammar=grammar)
    bonus = torch.isin(torch.arange(len(logits)), cu_rows[1:] - 1)
    theirs[~bonus] = processor.apply_with_spec_decode(logits[~bonus], counts)
    theirs[bonus] = processor.apply(logits[bonus])
    return ours, theirs


@seeds
@pytest.mark.parametrize("grammar", [False, True])
def test_min_tokens_matches_except_on_bonus_rows_that_the_drafts_carry_past_the_minimum(seed, grammar):
    rng = seeded(seed)
    counts, cu_rows, bonus = layout(rng)
    num_generated, min_tokens = ([rng.randint(0, top) for _ in counts] for top in (4, 9))
    stop_ids = [rng.sample(range(VOCAB), rng.randint(0, 3)) for _ in counts]
    logits = torch.randn(len(bonus), VOCAB)
    if grammar:
        # On some rows the grammar has ended, and allows nothing but the stop ids.
        for request, ids in enumerate(stop_ids):
            row = int(cu_rows[request]) + rng.randint(0, counts[request])
            logits[row, [token for token in range(VOCAB) if token not in ids]] = -torch.inf
    ours, theirs = both_min_tokens(logits, counts, num_generated, min_tokens, stop_ids, grammar)
    assert not torch.equal(theirs, logits)
    for request, count in enumerate(counts):
        if num_generated[request] + count >= min_tokens[request] > num_generated[request]:
            row = cu_rows[request + 1] - 1
            theirs[row] = logits[row]
    assert torch.equal(ours, theirs)


def test_fault_vllm_forgets_the_accepted_drafts_on_the_bonus_row():
    ours, theirs = both_min_tokens(torch.zeros(4, 2), [3], [1], [3], [[0]], grammar=False)
    assert ours[:, 0].isinf().tolist() == [True, True, False, False]
    assert theirs[:, 0].isinf().tolist() == [True, True, False, True]


def test_fault_without_a_grammar_vllm_bans_a_rows_last_token():
    logits = torch.tensor([[0.0, -torch.inf]])
    ours, theirs = both_min_tokens(logits, [0], [0], [3], [[0]], grammar=False)
    assert torch.equal(ours, logits) and theirs.isneginf().all()


@seeds
def test_greedy_verification_matches(seed):
    rng = seeded(seed)
    counts, cu_rows, bonus = layout(rng)
    # Whole numbers make ties.
    logits = torch.randint(12, (len(bonus), VOCAB)).float()
    best = logits[~bonus].argmax(1).tolist()
    flat = torch.tensor([rng.choice([token] * 6 + [rng.randrange(VOCAB), -1]) for token in best], dtype=torch.int32)
    theirs = rejection_sample(
        flat,
        counts,
        K,
        torch.tensor(counts).cumsum(0, dtype=torch.int32),
        None,
        logits[~bonus],
        logits[bonus].argmax(1, keepdim=True),
        SimpleNamespace(all_greedy=True, all_random=False),
    )
    drafts = torch.full((BATCH, K), -1, dtype=torch.int32)
    drafts[torch.arange(K) < torch.tensor(counts)[:, None]] = flat
    zeros = torch.zeros(BATCH, dtype=torch.int32)
    ours = specops.verify_drafts(logits, cu_rows, drafts, zeros.float(), zeros, zeros)
    assert torch.equal(ours.new_tokens, theirs)
    assert len(ours.num_new.unique()) > 2


@seeds
def test_grammar_invalid_drafts_matches(seed):
    rng = seeded(seed)
    counts, cu_rows, bonus = layout(rng)
    # The scheduler lists the grammar requests in its own order, and planned more drafts than the device kept.
    limits = {request: rng.randint(0, K) for request in rng.sample(range(BATCH), BATCH // 2)}
    batch = SimpleNamespace(
        req_ids=list(map(str, range(BATCH))),
        num_reqs=BATCH,
        num_draft_tokens=BATCH * K,
        num_draft_tokens_per_req=np.full(BATCH, K),
        cu_num_logits=cu_rows,
        expanded_local_pos=torch.cat([torch.arange(count + 1) for count in counts]),
    )
    theirs = grammar_invalid_drafts(batch, list(map(str, limits)), list(limits.values()))
    num_acceptable = torch.tensor([limits.get(request, K) for request in range(BATCH)])
    assert torch.equal(specops.grammar_invalid_drafts(cu_rows, num_acceptable, len(bonus)), theirs)
    assert theirs.any()
