"""Runs the named sections (default: all) and rewrites their tables in benchmarks/results/."""

import argparse
import importlib
import re
import subprocess
import sys
from pathlib import Path

import torch

DOCS = Path(__file__).resolve().parents[1] / "docs"
# Imported only when chosen, since some of them select a backend.
SECTIONS = {
    "llama-cpp": ("llama_cpp", "against_chain"),
    "step": ("step", "against_separate_ops"),
    "trees": ("step", "tree_against_chain"),
    "learning": ("learning", "against_roofline"),
    "learning-steps": ("learning", "tokens_a_step"),
    "shards": ("shards", "against_gathering"),
    "gpu-traffic": ("gpu_traffic", "launches_and_reads"),
    "gpu-iteration": ("gpu_traffic", "whole_iteration"),
    "gpu-registers": ("gpu_registers", "registers_and_occupancy"),
    "gpu-host": ("gpu_host", "host_time"),
    "peers": ("peers", "against_peers"),
    "rooflines": ("rooflines", "against_rooflines"),
    "threads": ("rooflines", "threads_and_memory"),
    "growth": ("rooflines", "growth"),
    "drafts": ("drafts", "replay"),
    "decoding": ("decoding", "end_to_end"),
    "passes": ("decoding", "cost_of_a_pass"),
    "tree-steps": ("tree_drafts", "against_ngrams"),
    "tree-peers": ("tree_drafts", "against_tables"),
    "tree-speed": ("tree_drafts", "tokens_a_second"),
    "tool-steps": ("tool_calls", "tokens_a_step"),
    "tool-speed": ("tool_calls", "against_plain_decoding"),
    "grammars": ("grammars", "against_matcher"),
    "maskbench": ("maskbench", "real_schemas"),
    "draft-models": ("draft_models", "against_assisted_generation"),
}
# These take the path of a file of prompts from this flag, and are left out of a whole run without it.
FLAG_OF = dict.fromkeys(("tree-steps", "tree-peers", "tree-speed", "draft-models", "learning-steps"), "spec-bench")
FLAG_OF |= dict.fromkeys(("tool-steps", "tool-speed", "grammars"), "tool-calls") | {"maskbench": "maskbench"}


def record(section: str, markdown: str) -> None:
    between_markers = re.compile(rf"(?<=<!-- {section} -->\n).*?(?=<!-- end -->)", re.DOTALL)
    (page,) = (page for page in Path(__file__).parent.glob("results/*.md") if between_markers.search(page.read_text()))
    page.write_text(between_markers.sub(lambda _: markdown, page.read_text(), count=1))


parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
parser.add_argument("sections", nargs="*", metavar="SECTION", help=", ".join(SECTIONS))
parser.add_argument("--spec-bench", type=Path, metavar="FILE", help="question.jsonl of github.com/hemingkx/Spec-Bench")
parser.add_argument("--tool-calls", type=Path, metavar="FILE", help="JSON lines with `messages` and `json_schema`")
parser.add_argument("--maskbench", type=Path, metavar="DIR", help="maskbench/data of guidance-ai/jsonschemabench")
arguments = parser.parse_args()
paths = {name: getattr(arguments, flag.replace("-", "_")) for name, flag in FLAG_OF.items()}
chosen = arguments.sections or [name for name in SECTIONS if paths.get(name, True)]
if unknown := set(chosen) - set(SECTIONS):
    parser.error(f"no such section: {', '.join(sorted(unknown))}")
if needy := [name for name in chosen if name in paths and not (paths[name] and paths[name].exists())]:
    parser.error(f"{min(needy)} needs --{FLAG_OF[min(needy)]} with a path that exists")
if len(chosen) > 1:
    # Each in a process of its own: what one leaves behind, such as other libraries' thread pools, skews the next.
    for name in chosen:
        flags = [f"--{FLAG_OF[name]}={paths[name]}"] if name in paths else []
        subprocess.run([sys.executable, "-m", "benchmarks", name, *flags], check=True)
else:
    torch.set_num_threads(1)
    module, function = SECTIONS[chosen[0]]
    measure = getattr(importlib.import_module(f"benchmarks.{module}"), function)
    result = measure(paths[chosen[0]]) if chosen[0] in paths else measure()
    record(chosen[0], result.markdown())
    if result.headlines:
        from benchmarks.chart import draw_chart

        draw_chart(result.headlines, DOCS / "speedup.svg")
