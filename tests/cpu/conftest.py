import pytest
import torch

from torch_specops import _C


@pytest.fixture
def instruction_sets(request):
    """Iterating switches to each instruction set in turn. A runner has only the one it was started with."""
    default = _C.instruction_set()

    class Each:
        def __iter__(self):
            for name in [default] if request.config.getoption("--runner", None) else _C.instruction_sets():
                _C.use_instruction_set(name)
                yield name

    yield Each()
    _C.use_instruction_set(default)


@pytest.fixture
def set_threads():
    before = torch.get_num_threads()
    yield torch.set_num_threads
    torch.set_num_threads(before)
