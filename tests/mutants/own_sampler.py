"""A verifier such as an engine has: tensor operations, torch's generator, and K+1 rows for every request."""

import torch


class Sampler:
    """Right as it stands. Each faulty sampler overrides one step."""

    def __init__(self, call):
        self.call = call
        self.generator = torch.Generator().manual_seed(int(call.seeds.sum() + call.seq_lens.sum()))

    def uniforms(self, batch, num_drafts):
        return torch.rand(batch, num_drafts, generator=self.generator)

    def draw(self, weights):
        cumulative = weights.cumsum(-1)
        uniforms = torch.rand(*weights.shape[:-1], 1, generator=self.generator)
        return torch.searchsorted(cumulative, uniforms * cumulative[..., -1:], right=True)[..., 0]

    def residual(self, p, q):
        return (p - q).clamp(min=0)

    def weighed(self, p, weights):
        return weights[..., None] * p

    def verify(self):
        logits, drafts, temperature = self.call.logits, self.call.drafts, self.call.temperature[:, None, None]
        (batch, num_drafts), vocab = drafts.shape, logits.shape[1]
        p = (logits.reshape(batch, num_drafts + 1, vocab) / temperature).softmax(-1)
        q = torch.zeros_like(p)
        if self.call.draft_probs is not None:
            q[:, :-1] = self.call.draft_probs
        elif self.call.draft_logits is not None:
            q[:, :-1] = (self.call.draft_logits / temperature).softmax(-1)
        else:
            q.scatter_(2, drafts[..., None], 1.0)
        q[:, :-1][drafts < 0] = 0
        p_draft, q_draft = (each.gather(2, drafts.clamp(min=0)[..., None])[..., 0] for each in (p, q))
        uniforms, weights = self.uniforms(batch, num_drafts), torch.ones(batch, num_drafts + 1)
        if self.call.block:
            for j, ratio in enumerate((p_draft / q_draft).where(drafts >= 0, 0.0).T):
                weights[:, j + 1] = (weights[:, j] * ratio).clamp(max=1)
            left = (weights[..., None] * p - q).clamp(min=0).sum(-1)
            stands = uniforms < (left / (left + 1 - weights)).nan_to_num(1.0)[:, 1:]
            accepted = (stands * torch.arange(1, num_drafts + 1)).amax(1)
        else:
            accepted = (uniforms * q_draft < p_draft).cumprod(1).sum(1)
        requests = torch.arange(batch)
        last_p, last_q = self.weighed(p, weights)[requests, accepted], q[requests, accepted]
        tokens = torch.nn.functional.pad(drafts, (0, 1))
        tokens[requests, accepted] = self.draw(self.residual(last_p, last_q))
        tokens[torch.arange(num_drafts + 1) > accepted[:, None]] = -1
        return tokens.int(), accepted.int() + 1, torch.zeros(batch, dtype=torch.int32)
