from pathlib import Path

from matplotlib import rcParams
from matplotlib.figure import Figure

from torch_specops.bench import Ratio


def draw_chart(speedups: dict[str, Ratio], path: Path) -> None:
    rcParams.update({"svg.fonttype": "none", "svg.hashsalt": "specops", "font.size": 10})
    figure = Figure(figsize=(8, 0.5 * len(speedups) + 0.9), layout="constrained")
    axes = figure.subplots()
    ratios = list(speedups.values())
    spread = [[r.median - r.low for r in ratios], [r.high - r.median for r in ratios]]
    axes.barh(list(speedups), [r.median - 1 for r in ratios], left=1, xerr=spread, color="#3b75af", height=0.6)
    for row, speedup in enumerate(ratios):
        label = f"{speedup.median:,.{1 if speedup.median < 10 else 0}f}x"
        axes.text(max(speedup.high, 1) * 1.08, row, label, va="center")
    axes.set(xscale="log", xlim=(min(1, *(r.low for r in ratios)), 2 * max(r.high for r in ratios)))
    axes.set_xlabel("times faster than the peer (one CPU thread, fp32; median and quartiles)")
    axes.xaxis.set_major_formatter("{x:g}")
    axes.invert_yaxis()
    axes.spines[["top", "right"]].set_visible(False)
    figure.savefig(path, metadata={"Date": None, "Creator": None})
