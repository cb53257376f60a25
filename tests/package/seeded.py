"""The calls whose tokens a release froze. Their inputs come from arithmetic, so that torch cannot change them."""

import functools
import itertools

import torch

import torch_specops
from tests.generate.models import PROMPTS, tiny_model, tiny_tokenizer, tokens_of

SEEDS = torch.tensor([0, 1, 42, 42, -1, 2**40])
POSITIONS = torch.tensor([1, 1, 1, 2, 4096, 2**31 - 9])
TEMPERATURE = torch.tensor([0.8, 1.0, 0.5, 0.5, 1.5, 1.0])
BATCH, DRAFTS = len(SEEDS), 3


def scores(keys, vocab):
    """A row of integers from 0 to 1020 for each key."""
    ids = torch.arange(vocab)
    return (ids * ids % 1021 * 37 + (ids + 1) * (keys[..., None] + 1) * 101) % 1021


def one_step(ops, form, dtype, vocab):
    target = scores(torch.arange(BATCH * (DRAFTS + 1)), vocab)
    # The drafter is near the target, so that some drafts are accepted and some are not.
    drafter = target.view(BATCH, -1, vocab)[:, :-1] + scores(torch.arange(BATCH * DRAFTS).view(BATCH, -1) + 50, vocab)
    drafts = (drafter * vocab + torch.arange(vocab)).argmax(-1)
    weights = (drafter // 64 + 1) ** 4
    forms = {
        "plain": {},
        "draft_probs": {"draft_probs": (weights.double() / weights.sum(-1, keepdim=True)).float()},
        "draft_logits": {"draft_logits": (drafter / 256).to(dtype)},
    }
    logits, cu_rows = (target / 256).to(dtype), torch.arange(BATCH + 1) * (DRAFTS + 1)
    return ops.verify_drafts(logits, cu_rows, drafts, TEMPERATURE, SEEDS, POSITIONS, **forms[form])[0].tolist()


def several_steps(ops, vocab=700, steps=24):
    """Decodes a model that sees only the last token, with n-gram drafts, a penalty and both cuts."""
    tokens, lengths = torch.zeros(BATCH, 1 + steps * (DRAFTS + 1), dtype=torch.int64), torch.full((BATCH,), 1)
    prompt_lengths, cu_rows = lengths.clone(), torch.arange(BATCH + 1) * (DRAFTS + 1)
    for _ in range(steps):
        drafts, _ = ops.ngram_propose(tokens, lengths, 1, 3, DRAFTS)
        inputs = torch.cat([tokens.gather(1, lengths[:, None] - 1), drafts.long()], 1)
        logits = scores(inputs.flatten() % 3, vocab) / 4
        penalty = torch.full((BATCH,), 0.125)
        ops.apply_penalties_(logits, cu_rows, tokens, lengths, prompt_lengths, drafts, frequency=penalty)
        cuts = {"top_k": torch.full((BATCH,), 8), "top_p": torch.full((BATCH,), 0.9)}
        ops.apply_top_k_top_p_(logits, cu_rows, TEMPERATURE, **cuts)
        new_tokens, num_new, _ = ops.verify_drafts(logits, cu_rows, drafts, TEMPERATURE, SEEDS, lengths)
        ops.append_tokens_(tokens, lengths, new_tokens, num_new)
    return [history[1:length].tolist() for history, length in zip(tokens, lengths, strict=True)]


def generated():
    """`generate` decides which seed and position each token is drawn with."""
    model = tiny_model("gpt2")
    for index, (_, weights) in enumerate(sorted(model.named_parameters())):
        weights.data = (scores(torch.tensor(index), weights.numel()).view_as(weights) - 510) / 1024
    settings = {"temperature": 1.0, "min_tokens": 12, "max_tokens": 12}
    runs = (torch_specops.generate(model, tiny_tokenizer(), PROMPTS, seed=seed, **settings) for seed in (0, 42))
    return list(map(tokens_of, runs))


# Each takes `torch_specops` or `torch_specops.reference`.
CALLS = {"several steps": several_steps} | {
    f"{form} {dtype} {vocab}": functools.partial(one_step, form=form, dtype=getattr(torch, dtype), vocab=vocab)
    for form, dtype, vocab in itertools.product(
        ("plain", "draft_probs", "draft_logits"), ("float32", "float16", "bfloat16"), (7, 1000, 50257)
    )
}
