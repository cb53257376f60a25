"""The cache keys, and what happens under a torch that lacks what ops/_inductor.py hooks into."""

import importlib
import subprocess
import sys
import threading

import pytest
import torch
from torch._dynamo.utils import counters
from torch._inductor import compile_fx
from torch._inductor.utils import fresh_cache

import torch_specops as specops
from torch_specops.ops import _inductor


def compile_and_run():
    def step(logits, *bias):
        specops.apply_logit_bias_(logits, *bias)

    torch.compiler.reset()
    counters.clear()
    bias = torch.tensor([0, 1]), torch.tensor([[0]]), torch.tensor([[1.0]])
    torch.compile(step, fullgraph=True)(torch.zeros(1, 4), *bias)
    return counters["aot_autograd"]["autograd_cache_hit"] + counters["inductor"]["fxgraph_cache_hit"] > 0


def in_a_new_thread(tag):
    """Each thread starts from torch's default config, as a new process does."""
    hits = []

    def run():
        with torch.compiler.config.patch(cache_key_tag=tag), torch._inductor.config.patch(**TAGS):
            hits.append(compile_and_run())
            hits.append((torch.compiler.config.cache_key_tag, torch._inductor.config.unsafe_marked_cacheable_functions))

    (thread := threading.Thread(target=run)).start()
    thread.join()
    hit, (tag_after, tags_after) = hits
    assert tag_after == tag and tags_after["theirs"] == "1"
    return hit


TAGS = {"unsafe_marked_cacheable_functions": {"theirs": "1"}}


def test_a_graph_is_reused_only_by_the_same_release_under_the_same_tag(monkeypatch):
    _inductor.protect()
    with fresh_cache():
        with monkeypatch.context() as untagged:
            untagged.setattr("torch_specops.ops._call.protect", lambda: None)
            assert [in_a_new_thread("mine") for _ in range(2)] == [False, True]
        assert [in_a_new_thread(tag) for tag in ("mine", "mine", "other")] == [False, True, False]
        monkeypatch.setattr(_inductor, "_digest", lambda: "the next release")
        assert not in_a_new_thread("mine")


def test_a_missing_hook_is_refused(monkeypatch):
    monkeypatch.delattr(compile_fx, "joint_graph_passes")
    monkeypatch.setattr(_inductor, "_install", _inductor._install.__wrapped__)
    with pytest.raises(Exception, match=r"cannot keep its in-place ops right .*joint_graph_passes"):
        compile_and_run()


@pytest.mark.parametrize(
    ("module", "hook"),
    [
        ("torch._inductor.compile_fx", "joint_graph_passes"),
        ("torch._higher_order_ops.auto_functionalize", "auto_functionalized_v2_dense"),
    ],
)
def test_a_hook_that_is_never_called_is_refused(monkeypatch, module, hook):
    _inductor.protect()
    module = importlib.import_module(module)
    monkeypatch.setattr(module, hook, getattr(module, hook).__wrapped__)
    monkeypatch.setattr(_inductor, "_passed", {name: set() for name in _inductor._passed})
    with fresh_cache(), pytest.raises(Exception, match=r"cannot keep its in-place ops right .* did not call"):
        compile_and_run()


def test_an_op_that_is_declared_after_the_first_trace_is_protected_too():
    code = (
        "import torch; from torch_specops.ops import _inductor; _inductor.protect();"
        "import torch_specops.distributed; _inductor.protect();"
        "print(torch.ops.specops.finish_shards_.default in torch._inductor.lowering.lowerings)"
    )
    run = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert run.stdout == "True\n", run.stderr
