import statistics
from collections.abc import Sequence

from torch_specops.bench import Ratio


class Table:
    """A Markdown table that prints each row as it is measured."""

    def __init__(self, *columns: str) -> None:
        self.lines: list[str] = []
        self.headlines: dict[str, Ratio] = {}
        print()
        self.add(*columns)
        self.add(*["---"] * len(columns))

    def add(self, *cells: object) -> None:
        self.lines.append("| " + " | ".join(map(str, cells)) + " |")
        print(self.lines[-1], flush=True)

    def markdown(self) -> str:
        return "\n".join(self.lines) + "\n"


def median(times: Sequence[float]) -> str:
    value = statistics.median(times)
    return f"{value:,.0f}" if value >= 100 else f"{value:.1f}"
