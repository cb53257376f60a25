"""A paged cache and a recurrent window that hold token ids, so that they must always spell each request's text."""

import random

import torch

from torch_specops.testing.calls import Args
from torch_specops.testing.engine.world import MAX_OUTPUT, MAX_PROMPT, SLOTS
from torch_specops.testing.separate_ops import Ops, call
from torch_specops.testing.subject import Results, require

_BLOCK_SIZE, _BLOCKS, _WINDOW, _INTERVAL = 2, 14, 2, 3
_LENGTH = MAX_PROMPT + MAX_OUTPUT


class PagedCache:
    """Every slot is in every pass. A free one comes last, and is marked as ended or has no blocks."""

    def __init__(self, ops: Ops) -> None:
        self.ops, checkpoints = ops, SLOTS * (_LENGTH // _INTERVAL)
        self.blocks = torch.tensor(random.Random(0).sample(range(SLOTS * _BLOCKS), SLOTS * _BLOCKS)).view(SLOTS, -1)
        self.values: Args = {
            "tokens": torch.ones(SLOTS, _LENGTH, dtype=torch.int64),
            "lengths": torch.ones(SLOTS, dtype=torch.int64),
            "computed": torch.zeros(SLOTS, dtype=torch.int64),
            # One for ids and one for positions, interleaved.
            "caches": list(torch.full((SLOTS * _BLOCKS, _BLOCK_SIZE, 2), -1).unbind(2)),
            "state_caches": [torch.full((SLOTS + checkpoints, _WINDOW), -1)],
            "checkpoints": SLOTS + torch.arange(checkpoints).view(SLOTS, -1),
            "block_size": _BLOCK_SIZE,
            "num_inputs": SLOTS * _BLOCKS,
            "interval": _INTERVAL,
        }

    def admit(self, slot: int) -> None:
        self.values["computed"][slot], self.values["state_caches"][0][slot] = 0, -1

    def feed(self, texts: dict[int, list[int]], chunk: int, drafted: Args, contexts: list[list[list[int]]]) -> None:
        """Run a pass over each slot's text and drafts. Its sampling rows must have seen `contexts`."""
        values, free = self.values, [slot for slot in range(SLOTS) if slot not in texts]
        self._write(texts)
        values.pop("parents", None)
        values |= {
            name: torch.cat([each, each.new_full((len(free), each.shape[1]), -1)]) for name, each in drafted.items()
        }
        values |= {"slots": torch.tensor([*texts, *free]), "ended": torch.zeros(SLOTS, dtype=torch.int64)}
        values["block_table"] = self.blocks.clone()
        values["ended"][free[:1]], values["block_table"][free[1:]] = 1, -1
        limits = torch.tensor([_LENGTH if rows else chunk for rows in contexts] + [chunk] * len(free))
        inputs = call(self.ops, "prepare_inputs", values, max_inputs=limits)
        seen: list[list[int]] = []
        columns = (inputs[name].tolist() for name in ("input_ids", "positions", "cache_slots", "requests", "previous"))
        for token, position, cache_slot, request, previous in zip(*columns, strict=True):
            if cache_slot >= 0 or request >= 0:
                require(0 <= request < len(texts), f"cache slot {cache_slot} is written for no running request")
                slot = int(values["slots"][request])
                seen.append([*(seen[previous] if previous >= 0 else texts[slot][: values["computed"][slot]]), token])
                for cache, entry in zip(values["caches"], (token, position), strict=True):
                    cache[divmod(cache_slot, _BLOCK_SIZE)] = entry
        edges = inputs["cu_rows"].tolist()
        rows = [[seen[row] for row in inputs["logit_rows"][edges[b] : edges[b + 1]]] for b in range(len(texts))]
        require(rows == contexts, f"the pass's sampling rows have seen {rows}, not {contexts}")
        values |= inputs

    def commit(self, texts: dict[int, list[int]], cached: list[int], results: Results) -> None:
        """Keep the step's accepted inputs. Then the first `cached` tokens of each text must be in the cache."""
        values, before, width = self.values, self.values["computed"], results["new_tokens"].shape[1]
        path = torch.full((SLOTS, width), -1)
        path[: len(texts)] = results.get("path", torch.arange(width))
        path[: len(texts)][torch.arange(width) >= results["num_kept"][:, None]] = -1
        values |= call(self.ops, "commit_inputs_", values, path=path)
        values["caches"] = [values["caches[0]"], values["caches[1]"]]
        windows = call(self.ops, "commit_states_", values | {"values": [values["input_ids"].long()]})["state_caches[0]"]
        values["state_caches"] = [windows]
        self._write(texts)
        head = {"computed": before, "lengths": values["computed"], "drafts": values["drafts"][:, :0], "parents": None}
        shifted = call(self.ops, "prepare_inputs", values | head, shift=1)
        for request, ((slot, text), count) in enumerate(zip(texts.items(), cached, strict=True)):
            got = [
                cache[self.blocks[slot]].flatten()[: values["computed"][slot]].tolist() for cache in values["caches"]
            ]
            require(got == [text[:count], [*range(count)]], f"the cache of {text[:count]} has ids and positions {got}")
            rows = zip(range(_INTERVAL, count + 1, _INTERVAL), values["checkpoints"][slot], strict=False)
            for end, row in [*rows, (count, slot)]:
                got = windows[row].tolist()
                require(got == ([-1] * _WINDOW + text[:end])[-_WINDOW:], f"the window after {text[:end]} is {got}")
            got = shifted["input_ids"][shifted["requests"] == request].tolist()
            require(
                got == text[int(before[slot]) + 1 : count + 1], f"a head is fed {got} after {text[: before[slot] + 1]}"
            )

    def _write(self, texts: dict[int, list[int]]) -> None:
        for slot, text in texts.items():
            self.values["tokens"][slot, : len(text)], self.values["lengths"][slot] = torch.tensor(text), len(text)
