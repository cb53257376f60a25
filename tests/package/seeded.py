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
PARENTS = torch.tensor([[-1, -1, 0]] * BATCH)


def scores(keys, vocab):
    """A row of integers from 0 to 1020 for each key."""
    ids = torch.arange(vocab)
    return (ids * ids % 1021 * 37 + (ids + 1) * (keys[..., None] + 1) * 101) % 1021


def each(value):
    return torch.tensor([value] * BATCH)


def _drafted(dtype, vocab):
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
    return (target / 256).to(dtype), torch.arange(BATCH + 1) * (DRAFTS + 1), drafts, forms


def one_step(ops, form, dtype, vocab):
    logits, cu_rows, drafts, forms = _drafted(dtype, vocab)
    return ops.verify_drafts(logits, cu_rows, drafts, TEMPERATURE, SEEDS, POSITIONS, **forms[form])[0].tolist()


def several_steps(ops, vocab=700, steps=24):
    """Decodes a model that sees only the last token, with n-gram drafts, a penalty, top-k and top-p."""
    tokens, lengths = torch.zeros(BATCH, 1 + steps * (DRAFTS + 1), dtype=torch.int64), torch.full((BATCH,), 1)
    prompt_lengths, cu_rows = lengths.clone(), torch.arange(BATCH + 1) * (DRAFTS + 1)
    for _ in range(steps):
        drafts, _ = ops.ngram_propose(tokens, lengths, 1, 3, DRAFTS)
        inputs = torch.cat([tokens.gather(1, lengths[:, None] - 1), drafts.long()], 1)
        logits = scores(inputs.flatten() % 3, vocab) / 4
        penalty = torch.full((BATCH,), 0.125)
        ops.apply_penalties_(logits, cu_rows, tokens, lengths, prompt_lengths, drafts, frequency=penalty)
        filters = {"top_k": torch.full((BATCH,), 8), "top_p": torch.full((BATCH,), 0.9)}
        ops.apply_top_k_top_p_(logits, cu_rows, TEMPERATURE, **filters)
        new_tokens, num_new, _ = ops.verify_drafts(logits, cu_rows, drafts, TEMPERATURE, SEEDS, lengths)
        ops.append_tokens_(tokens, lengths, new_tokens, num_new)
    return [history[1:length].tolist() for history, length in zip(tokens, lengths, strict=True)]


def fused_step(ops, form, vocab):
    """The step on fp32 logits, with a bias, penalties, a bad word and every filter."""
    logits, cu_rows, drafts, forms = _drafted(torch.float32, vocab)
    forms |= {"block": forms["draft_logits"] | {"block": True}, "tree": {"parents": PARENTS}}
    tokens, lengths = scores(torch.arange(BATCH), 12) % vocab, torch.arange(BATCH) + 2
    keywords = {"bias_ids": tokens[:, :1].clone(), "word_tokens": drafts[:, :2], "word_offsets": each([0, 2])}
    values = {"bias": [0.5], "repetition": 1.25, "frequency": 0.125, "presence": 0.25, "top_k": 50, "top_p": 0.9}
    keywords |= {name: each(value) for name, value in (values | {"min_p": 0.0625}).items()} | forms[form]
    history, stops = (tokens, lengths, each(1)), (each(3), each(8), each([0]))
    return ops.decode_step_(logits, cu_rows, drafts, *history, TEMPERATURE, SEEDS, *stops, **keywords)[0].tolist()


def sampled_drafts(ops, with_distribution, vocab):
    logits, cu_rows = scores(torch.arange(2 * BATCH), vocab) / 256, torch.arange(BATCH + 1) * 2
    options = {"num_children": 1 if with_distribution else 3, "with_distribution": with_distribution}
    depths = torch.arange(2 * BATCH) % 3
    return ops.sample_drafts(logits, cu_rows, depths, TEMPERATURE, SEEDS, POSITIONS, **options)[0].tolist()


def tree_steps(ops, vocab=300, steps=10, k=4):
    """Decodes a model that sees only the last token, with trees from a draft table. Returns each step's trees too."""
    tokens, lengths = torch.zeros(BATCH, 1 + steps * (k + 1), dtype=torch.int64), each(1)
    table, cu_rows, trees = torch_specops.new_draft_table(64), torch.arange(BATCH + 1) * (k + 1), []
    for _ in range(steps):
        drafts, parents, *_ = ops.tree_propose(table, tokens, lengths, k, temperature=TEMPERATURE, seeds=SEEDS)
        inputs = torch.cat([tokens.gather(1, lengths[:, None] - 1), drafts.long()], 1)
        ranked = scores(inputs.flatten() % 3, vocab) * vocab + torch.arange(vocab)
        top_ids = ranked.topk(3).indices.view(BATCH, k + 1, 3)
        top_logprobs = torch.tensor([-0.5, -1.5, -2.5]).expand(top_ids.shape)
        ops.update_draft_table_(table, tokens, lengths, drafts, top_ids, top_logprobs, parents=parents)
        logits = (ranked // vocab) / 8
        new_tokens, num_new, *_ = ops.verify_tree(logits, cu_rows, drafts, parents, TEMPERATURE, SEEDS, lengths)
        ops.append_tokens_(tokens, lengths, new_tokens, num_new)
        trees.append([drafts.tolist(), parents.tolist()])
    return [trees, [history[1:length].tolist() for history, length in zip(tokens, lengths, strict=True)]]


def generated(form):
    """`generate` decides which seed and position each token is drawn with, and under rejection, which drafts."""
    settings = {"temperature": 1.0, "min_tokens": 12, "max_tokens": 12}
    if form == "processors":
        settings |= {"top_k": 20, "top_p": 0.9, "repetition_penalty": 1.25, "logit_bias": {1: 0.5}}
    elif form != "tokens":
        free = {"pass_cost": 0, "draft_cost": 0, "token_cost": 0}
        settings["drafts"] = torch_specops.DraftModel(_model(shift=1), k=3, **free, **{form: True})
    runs = (torch_specops.generate(_model(), tiny_tokenizer(), PROMPTS, seed=seed, **settings) for seed in (0, 42))
    return list(map(tokens_of, runs))


def _model(shift=0):
    model = tiny_model("gpt2")
    for index, (_, weights) in enumerate(sorted(model.named_parameters())):
        weights.data = (scores(torch.tensor(index), weights.numel()).view_as(weights) - 510) / (1024 << shift)
    return model


# Each takes `torch.ops.specops` or `torch_specops.reference`.
CALLS = {"several steps": several_steps} | {
    f"{form} {dtype} {vocab}": functools.partial(one_step, form=form, dtype=getattr(torch, dtype), vocab=vocab)
    for form, dtype, vocab in itertools.product(
        ("plain", "draft_probs", "draft_logits"), ("float32", "float16", "bfloat16"), (7, 1000, 50257)
    )
}
CALLS["tree steps"] = tree_steps
for vocab in (7, 1000, 50257):
    for form in ("plain", "draft_probs", "draft_logits", "block", "tree"):
        CALLS[f"step {form} {vocab}"] = functools.partial(fused_step, form=form, vocab=vocab)
    for own in (False, True):
        CALLS[f"sample_drafts {own} {vocab}"] = functools.partial(sampled_drafts, with_distribution=own, vocab=vocab)
