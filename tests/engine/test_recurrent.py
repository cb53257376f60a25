"""The example engine with a recurrent layer after the attention: a short convolution, then a gated state."""

import pytest
import torch

import torch_specops as specops
from examples.paged_engine import Engine, PagedLlama
from tests.engine.plain import TIGHT, plainly, random_requests, served
from tests.generate.models import EOS, VOCAB_SIZE, tiny_model

WINDOW, INTERVAL = 3, 2
CHECKPOINTS = TIGHT.length // INTERVAL


class Hybrid(PagedLlama):
    """The states' first rows are the slots', and the others their checkpoints."""

    def __init__(self, model, limits):
        super().__init__(model, limits)
        width, rows, self.limits = model.config.hidden_size, limits.requests * (1 + CHECKPOINTS), limits
        self.taps = torch.randn(WINDOW + 1, width) / 3
        # The window's inputs lie along the last dimension, as Mamba keeps them.
        self.windows, self.states = torch.zeros(rows, width, WINDOW).mT, torch.zeros(rows, width)

    def advance(self, window, state, x):
        window = torch.cat([window, x[:, None]], 1)
        return window[:, 1:], torch.tanh(0.8 * state + (window * self.taps).sum(1))

    def __call__(self, inputs, visible):
        x, follows = super().__call__(inputs, visible), inputs.previous >= 0
        windows, states = first_windows, first_states = self.windows[inputs.requests], self.states[inputs.requests]
        # Each round settles the inputs that lie one further from the cache.
        for _ in range(self.limits.chunk):
            windows, states = self.advance(
                windows[inputs.previous].where(follows[:, None, None], first_windows),
                states[inputs.previous].where(follows[:, None], first_states),
                x,
            )
        self.values = [x, states]
        return x + states

    def densely(self, text):
        """After each token: (window, state, output)."""
        window, state, steps = torch.zeros_like(self.windows[:1]), torch.zeros_like(self.states[:1]), []
        for x in self.body(text[None], use_cache=False).last_hidden_state[0, :, None]:
            window, state = self.advance(window, state, x)
            steps.append((window, state, x + state))
        return steps


class HybridEngine(Engine):
    def __init__(self, model, limits):
        super().__init__(model, [EOS], limits)
        self.model, self.checked = Hybrid(model, limits), 0
        self.checkpoints = torch.arange(limits.requests, len(self.model.states)).view(limits.requests, -1)

    def iterate(self):
        _, committed = self.verify(*self.draft())
        specops.commit_states_(
            *([self.model.windows, self.model.states[:, None]], self.model.values, committed.kept, committed.cu_kept),
            computed=self.computed,
            checkpoints=self.checkpoints,
            interval=INTERVAL,
        )
        del self.model.values

    def admit(self, slot, request):
        self.model.windows[slot] = self.model.states[slot] = 0
        return super().admit(slot, request)

    def release(self, slot):
        steps = self.model.densely(self.history.tokens[slot, : self.computed[slot]])
        saved = [*zip(self.checkpoints[slot], steps[INTERVAL - 1 :: INTERVAL], strict=False), (slot, steps[-1])]
        for row, (window, state, _) in saved:
            actual = self.model.windows[row], self.model.states[row]
            torch.testing.assert_close(actual, (window[0], state[0]), rtol=1e-3, atol=1e-3)
            self.checked += 1
        return super().release(slot)


@pytest.mark.parametrize("compiled", [False, pytest.param(True, marks=pytest.mark.long)])
def test_states_and_checkpoints_equal_a_dense_recomputation(compiled):
    requests, engine = random_requests(12, VOCAB_SIZE), HybridEngine(tiny_model(), TIGHT)

    def last_logits(text):
        return engine.model.head(engine.model.densely(text)[-1][-1])

    results = served(engine, requests, engine.compiled() if compiled else engine.iterate)
    assert results == [plainly(last_logits, one, [EOS]) for one in requests]
    assert engine.checked > 5 * len(requests)
