"""The linear layers that `generate` uses for a few tokens on a CPU."""

import copy

import pytest
import torch
from torch import nn
from transformers.pytorch_utils import Conv1D

from torch_specops import _C
from torch_specops.decoding.few_rows import MAX_ROWS, FewRows


@pytest.fixture(autouse=True)
def kernel_calls(monkeypatch):
    calls, run = [], _C.run
    monkeypatch.setattr(_C, "run", lambda op, *rest: calls.append(op) or run(op, *rest))
    torch.manual_seed(0)
    with torch.no_grad():
        yield calls


@pytest.mark.parametrize(
    ("width", "outputs", "bias"), [(16, 16, True), (48, 21, False), (576, 303, True), (320, 304, None)]
)
def test_each_row_gets_torchs_result_whatever_the_other_rows_and_threads(
    width, outputs, bias, kernel_calls, instruction_sets, set_threads
):
    """A bias of None stands for GPT-2's layer, whose weights lie the other way."""
    layer = Conv1D(outputs, width) if bias is None else nn.Linear(width, outputs, bias)
    x = torch.randn(width, MAX_ROWS).T
    exact = copy.deepcopy(layer).double()(x.double())
    for _ in instruction_sets:
        with FewRows(layer):
            set_threads(1)
            whole = layer(x.view(2, -1, width)).flatten(0, 1)
            set_threads(3)
            parts = torch.cat([layer(part) for part in x[:21].split([1, 2, 3, 4, 5, 6])])
        torch.testing.assert_close(whole, exact.float())
        assert torch.equal(parts, whole[:21])
    assert kernel_calls


def test_the_model_is_as_it_was_even_after_an_error():
    layer = nn.Linear(16, 16)
    with pytest.raises(RuntimeError, match="cannot be multiplied"), FewRows(layer):
        layer(torch.zeros(2, 32))
    assert "forward" not in vars(layer)


def test_weights_that_change_between_passes_are_read_afresh():
    layer = nn.Linear(16, 16, bias=False)
    few_rows = FewRows(layer)
    layer.weight.data.zero_()
    with few_rows:
        assert not layer(torch.ones(1, 16)).any()


def test_other_layers_and_inputs_stay_with_torch(kernel_calls):
    plain, hooked, transposed = nn.Linear(16, 16), nn.Linear(16, 16), nn.Linear(16, 16)
    hooked.forward, transposed.weight = torch.neg, nn.Parameter(torch.randn(16, 16).T)
    layers = nn.ModuleList(
        [plain, hooked, transposed, nn.Linear(16, 5), nn.Linear(17, 16), nn.Linear(16, 16).bfloat16()]
    )
    with FewRows(layers):
        for layer in layers[1:]:
            layer(torch.ones(2, layer.in_features, dtype=layer.weight.dtype))
        plain(torch.ones(MAX_ROWS + 1, 16))
        with torch.enable_grad():
            assert plain(torch.ones(2, 16)).requires_grad
        with torch.autocast("cpu"):
            assert plain(torch.ones(2, 16)).dtype == torch.bfloat16
    assert not kernel_calls and hooked.forward is torch.neg
