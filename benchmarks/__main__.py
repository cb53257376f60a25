"""Runs the named sections (default: all) and rewrites their tables in docs/performance.md."""

import argparse
import importlib
import re
import subprocess
import sys
from pathlib import Path

import torch

DOCS = Path(__file__).resolve().parents[1] / "docs"
# Imported only when chosen, since two of them select a backend.
SECTIONS = {
    "step": ("step", "against_separate_ops"),
    "trees": ("step", "tree_against_chain"),
    "shards": ("shards", "against_gathering"),
    "gpu-traffic": ("gpu_traffic", "launches_and_reads"),
    "gpu-host": ("gpu_host", "host_time"),
    "peers": ("peers", "against_peers"),
    "floors": ("floors", "against_floors"),
    "threads": ("floors", "threads_and_memory"),
    "growth": ("floors", "growth"),
    "drafts": ("drafts", "replay"),
    "decoding": ("decoding", "end_to_end"),
}


def record(section: str, markdown: str) -> None:
    page = DOCS / "performance.md"
    between_markers = re.compile(rf"(?<=<!-- {section} -->\n).*?(?=<!-- end -->)", re.DOTALL)
    page.write_text(between_markers.sub(lambda _: markdown, page.read_text(), count=1))


parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
parser.add_argument("sections", nargs="*", metavar="SECTION", help=", ".join(SECTIONS))
chosen = parser.parse_args().sections or list(SECTIONS)
if unknown := set(chosen) - set(SECTIONS):
    parser.error(f"no such section: {', '.join(sorted(unknown))}")
if len(chosen) > 1:
    # Each in a process of its own: what one leaves behind, such as other libraries' thread pools, skews the next.
    for name in chosen:
        subprocess.run([sys.executable, "-m", "benchmarks", name], check=True)
else:
    torch.set_num_threads(1)
    module, function = SECTIONS[chosen[0]]
    result = getattr(importlib.import_module(f"benchmarks.{module}"), function)()
    record(chosen[0], result.markdown())
    if result.headlines:
        from benchmarks.chart import draw_chart

        draw_chart(result.headlines, DOCS / "speedup.svg")
