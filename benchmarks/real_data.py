"""Real text, logits and masks, from what any Python has and from the default model."""

import argparse
import ast
import difflib
import functools
import inspect
import json
import statistics
import textwrap
from pathlib import Path
from pydoc_data.topics import topics
from typing import Any

import torch
import xgrammar
from torch import Tensor

from torch_specops.bench import SyntheticData
from torch_specops.cli.generate import DEFAULT_MODEL, load

_DOCUMENTED = (ast.Module, ast.ClassDef, ast.FunctionDef)
SCHEMA = {
    "type": "object",
    "properties": {
        "name": {"type": "string"},
        "born": {"type": "integer"},
        "living": {"type": "boolean"},
        "field": {"enum": ["physics", "mathematics"]},
        "known_for": {"type": "array", "items": {"type": "string"}},
    },
    "required": ["name", "born", "living", "field", "known_for"],
}
DOCUMENT = {
    "name": "Emmy Noether",
    "born": 1882,
    "living": False,
    "field": "mathematics",
    "known_for": ["abstract algebra", "a theorem that links symmetries to conservation laws"],
}


@functools.cache
def model_and_tokenizer() -> tuple[Any, Any]:
    return load(DEFAULT_MODEL, torch.device("cpu"))


def encode(text: str) -> list[int]:
    return model_and_tokenizer()[1].encode(text, verbose=False)


@functools.cache
def text(kind: str) -> list[int]:
    """The paragraphs of Python's language reference and library docstrings, or four of the library's modules."""
    if kind == "code":
        return encode("\n".join(inspect.getsource(module) for module in (argparse, difflib, inspect, statistics)))
    modules = (ast.parse(path.read_bytes()) for path in sorted(Path(ast.__file__).parent.glob("*.py")))
    documented = (node for module in modules for node in ast.walk(module) if isinstance(node, _DOCUMENTED))
    pages = [*topics.values(), *filter(None, map(ast.get_docstring, documented))]
    paragraphs = (paragraph for page in pages for paragraph in page.split("\n\n"))
    prose = dict.fromkeys(" ".join(own.split()) for own in paragraphs if own[:1].isalpha() and len(own) > 200)
    return encode("\n\n".join(prose))


def code_edit() -> tuple[list[int], list[int]]:
    """A module, and the same with two names changed."""
    source = inspect.getsource(textwrap)
    return encode(source), encode(source.replace("chunks", "pieces").replace("cur_line", "line_so_far"))


@functools.cache
def _model_logits() -> Tensor:
    tokens = torch.tensor([text("prose")[:256], text("code")[5000:5256]])
    with torch.no_grad():
        return model_and_tokenizer()[0](tokens).logits[:, -96:].transpose(0, 1).flatten(0, 1)


@functools.cache
def schema_masks() -> Tensor:
    """xgrammar's mask before each token of a document."""
    vocab = _model_logits().shape[1]
    info = xgrammar.TokenizerInfo.from_huggingface(model_and_tokenizer()[1], vocab_size=vocab)
    matcher = xgrammar.GrammarMatcher(xgrammar.GrammarCompiler(info).compile_json_schema(json.dumps(SCHEMA)))
    tokens = encode(json.dumps(DOCUMENT))
    masks = xgrammar.allocate_token_bitmask(len(tokens), vocab)
    for row, token in enumerate(tokens):
        matcher.fill_next_token_bitmask(masks, row)
        if not matcher.accept_token(token):
            raise RuntimeError("the document does not follow the schema")
    return masks


class RealData(SyntheticData):
    """The model's vocabulary is widened to `vocab`: masks repeat, and logits gain draws from their own tail."""

    def __init__(self, vocab: int = 128_256, num_drafts: int = 5, history_length: int = 4096, kind: str = "prose"):
        super().__init__(vocab, num_drafts, history_length)
        self.kind = kind

    def history(self, batch: int) -> Tensor:
        tokens = torch.tensor(text(self.kind), dtype=torch.int32)
        starts = torch.linspace(0, max(len(tokens) - self.history_length, batch), batch).long()
        return tokens[(starts[:, None] + torch.arange(self.history_length)) % len(tokens)]

    def logits(self, rows: int) -> Tensor:
        real = _model_logits()[:rows]
        tail = real.sort(descending=True).values[:, 1000:]
        extra = max(self.vocab - real.shape[1], 0)
        picks = torch.randint(tail.shape[1], (extra,), generator=torch.Generator().manual_seed(0))
        return torch.cat([real[:, : self.vocab], tail[:, picks]], 1)[torch.arange(rows) % len(real)]

    def bitmask(self, rows: int) -> Tensor:
        return self.widen(schema_masks(), rows)

    def widen(self, masks: Tensor, rows: int) -> Tensor:
        return masks[torch.arange(rows) % len(masks)][:, torch.arange((self.vocab + 31) // 32) % masks.shape[1]]
