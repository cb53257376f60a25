import pytest
import torch

from tests.generate.models import tiny_model, tiny_tokenizer
from torch_specops.cli.generate import DEFAULT_MODEL, load


@pytest.fixture(scope="session")
def real():
    """The default model and its tokenizer."""
    return load(DEFAULT_MODEL, torch.device("cpu"))


@pytest.fixture(scope="session")
def tiny():
    return tiny_model(), tiny_tokenizer()


@pytest.fixture(scope="session")
def tiny_folder(tiny, tmp_path_factory):
    folder = tmp_path_factory.mktemp("model")
    for part in tiny:
        part.save_pretrained(folder)
    return str(folder)
