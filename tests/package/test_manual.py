"""Runs the manual's Python examples, and follows its links."""

import re
from pathlib import Path

import pytest

from torch_specops.ops import OP_NAMES

ROOT = Path(__file__).resolve().parents[2]
PATTERNS = ("*.md", "docs/**/*.md", "benchmarks/results/*.md")
PAGES = {str(path.relative_to(ROOT)): path for path in sorted(path for each in PATTERNS for path in ROOT.glob(each))}


def examples(path):
    blocks = re.findall(r"^```python\n(.*?)^```", path.read_text(), re.DOTALL | re.MULTILINE)
    return [block for block in blocks if not block.startswith("# needs:")]


@pytest.mark.parametrize("page", [page for page, path in PAGES.items() if examples(path)])
def test_examples_run(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    scope = {"__name__": "example"}
    for block in examples(PAGES[page]):
        exec(compile(block, page, "exec"), scope)


@pytest.mark.parametrize("page", PAGES)
def test_links_lead_somewhere(page):
    prose = re.sub(r"^```.*?^```", "", PAGES[page].read_text(), flags=re.DOTALL | re.MULTILINE)
    targets = re.findall(r"\]\((?!https?:|#)([^)#\s]+)", prose)
    assert [target for target in targets if not (PAGES[page].parent / target).exists()] == []


def test_every_op_is_on_the_ops_page():
    assert [op for op in OP_NAMES if f"`{op}`" not in PAGES["docs/ops.md"].read_text()] == []


@pytest.mark.parametrize(
    ("right", "wrong"),
    [
        ("model.cache[: last + step.num_kept]", "model.cache[: last + 1]"),
        ("last + step.path[0, : step.num_kept]", "last : last + step.num_kept"),
        ("mask[0])", "causal(len(fed)))"),
        ("last + depths[0]", "last + torch.arange(len(fed))"),
    ],
)
def test_the_tutorials_checks_catch_the_mistakes_that_it_warns_of(right, wrong):
    with pytest.raises(AssertionError):
        exec("".join(examples(PAGES["docs/tutorial.md"])).replace(right, wrong), {})
