"""What it costs to teach the draft table a step's rows, with exact weights and with rough ones."""

from collections.abc import Callable
from functools import partial
from pathlib import Path

import torch
from torch import Tensor

from benchmarks.real_data import RealData
from benchmarks.table import Table, median
from benchmarks.tree_drafts import DEFAULT_MODEL, FREE, decode, per_step
from torch_specops import TreePolicy, new_draft_table, sample_drafts, update_draft_table_
from torch_specops.bench import BUILDERS, Contender, ratio, time_interleaved
from torch_specops.decoding.batch import Batch, Rows
from torch_specops.decoding.drafter import Drafter, Target
from torch_specops.decoding.tree_policy import TreeDrafter
from torch_specops.integrations._table import predictions

CPU = torch.device("cpu")
# From the logits, and `cu_rows` of requests that all have as many rows: `top_ids` and `top_logprobs`.
Likeliest = Callable[[Tensor, Tensor], tuple[Tensor, Tensor]]


def exact(logits: Tensor, cu_rows: Tensor) -> tuple[Tensor, Tensor]:
    return predictions(logits, cu_rows, int(cu_rows[1]))


def rough(logits: Tensor, cu_rows: Tensor) -> tuple[Tensor, Tensor]:
    depths, zeros = cu_rows.new_zeros(len(logits)), cu_rows.new_zeros(len(cu_rows) - 1)
    ids, weights = sample_drafts(logits, cu_rows, depths, zeros.float(), zeros, zeros, num_children=8, logit_error=1.0)
    return ids.view(len(zeros), -1, 8), weights.view(len(zeros), -1, 8)


def against_roofline() -> Table:
    table = Table("Logits", "Exact, µs", "Exact / roofline", "Rough, µs", "Rough / roofline")
    update = BUILDERS["update_draft_table_"](RealData(), 32, CPU, torch.float32).args

    def learn(likeliest: Likeliest, logits: Tensor, cu_rows: Tensor) -> None:
        known = (update[name] for name in ("table", "tokens", "lengths", "drafts"))
        update_draft_table_(*known, *likeliest(logits, cu_rows), parents=update["parents"])

    for label, dtype in {"fp32": torch.float32, "bf16": torch.bfloat16}.items():
        workload = BUILDERS["token_logprobs"](RealData(num_drafts=16), 32, CPU, dtype)
        rows = workload.args["logits"], workload.args["cu_rows"]
        ways = {way.__name__: Contender(partial(learn, way, *rows)) for way in (exact, rough)}
        times = time_interleaved({**ways, "roofline": workload.roofline()}, CPU, 1, min_rounds=11)
        table.add(label, *(cell for way in ways for cell in (median(times[way]), ratio(times[way], times["roofline"]))))
    return table


class RoughDrafter(TreeDrafter):
    """For one request at a time."""

    k = 16

    def __init__(self) -> None:
        super().__init__(TreePolicy(self.k, **FREE), new_draft_table())

    def start(self, count: int, target: Target) -> Drafter:
        return self

    def observe(self, logits: Tensor, rows: Rows, batch: Batch) -> None:
        drafts, parents = rows.drafts[:, : self._width], rows.parents
        predicted = rough(logits[-self._width - 1 :], torch.tensor([0, self._width + 1]))
        parents = None if parents is None else parents[:, : self._width]
        update_draft_table_(self._table, batch.tokens, batch.lengths, drafts, *predicted, parents=parents)


def tokens_a_step(path: Path) -> Table:
    table = Table("Temperature", "Exact", "Rough")
    for temperature in (0.0, 0.8):
        ways = TreePolicy(RoughDrafter.k, **FREE), RoughDrafter()
        table.add(temperature, *(f"{per_step(decode(path, DEFAULT_MODEL, 16, way, temperature)):.2f}" for way in ways))
    return table
