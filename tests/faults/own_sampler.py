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
        p_draft, q_draft = (each.gather(2, drafts[..., None])[..., 0] for each in (p, q))
        accepted = (self.uniforms(batch, num_drafts) * q_draft < p_draft).cumprod(1).sum(1)
        requests = torch.arange(batch)
        last_p, last_q = p[requests, accepted], q[requests, accepted]
        tokens = torch.nn.functional.pad(drafts, (0, 1))
        tokens[requests, accepted] = self.draw(self.residual(last_p, last_q))
        tokens[torch.arange(num_drafts + 1) > accepted[:, None]] = -1
        return tokens.int(), accepted.int() + 1, torch.zeros(batch, dtype=torch.int32)
