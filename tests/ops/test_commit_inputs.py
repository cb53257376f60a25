import pytest
import torch

import torch_specops as specops
from tests.mutants.declare import mutant
from tests.ops.calls import BIG, as_tensors, call

VALID = {"caches": [[[0.0, 1.0], [2.0, 3.0], [4.0, 5.0]], [[6.0, 7.0], [8.0, 9.0], [10.0, 11.0]]], "computed": [3, 1]}
VALID |= {"cache_slots": [5, 4, 0, 1, 2, -1], "cu_inputs": [0, 2, 5], "cu_rows": [0, 2, 5], "slots": [1, 0]}
VALID["path"] = [[0, 1, -1], [0, 2, -1]]
LAUNCHES = {"gpu": 2, "npu": 2}
WRONG = [
    *(("path", [[0, 1, -1], own]) for own in ([0, 3, -1], [0, 2, 1], [0, 0, -1], [0, BIG, BIG])),
    *(("cache_slots", [5, 4, 0, *own, -1]) for own in ([6, 2], [1, -1], [BIG, -BIG])),
    *(("cu_inputs", value) for value in ([1, 2, 5], [0, 3, 2], [0, 2, 7], [0, 3, 5], [0, -BIG, BIG])),
    *(("computed", value) for value in ([-1, 1], [BIG, 1])),
    ("slots", [1, 1]),
]
WRONG_IN_64_BITS = [("cache_slots", [5, 4, 0, 1, 2**32 + 2, -1]), ("path", [[0, 1, -1], [0, 2**32 + 2, -1]])]

# Each cuts one layer's memory into views [blocks, block_size, ...], with 5 blocks of 4, 3 heads and 8 values a head.
LAYOUTS = {
    "keys and values apart": lambda memory: list(memory.view(2, 5, 4, 3, 8)),
    "keys and values in each block": lambda memory: list(memory.view(5, 2, 4, 3, 8).unbind(1)),
    "heads first, as one view": lambda memory: [memory.view(2, 5, 3, 4, 8).permute(1, 3, 0, 2, 4)],
    "packed keys, transposed values": lambda memory: [
        memory[:480].view(5, 3, 2, 4, 4).permute(0, 3, 1, 2, 4),
        memory[480:].view(5, 3, 8, 4).permute(0, 3, 1, 2),
    ],
    "flat slots": lambda memory: list(memory.view(2, 20, 1, 3, 8)),
    "odd strides": lambda memory: [memory[1:901].view(5, 4, 3, 3, 5)[:, :, ::2, 1:, ::2]],
}


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.uint8])
@pytest.mark.parametrize("layout", LAYOUTS)
def test_moves_that_overlap_in_an_engines_layout(device, layout, dtype):
    memory, expected = ((torch.arange(960) % 251).to(dtype) for _ in range(2))
    for cache in LAYOUTS[layout](expected):
        size = cache.shape[1]
        for target, source in ((15, 4), (4, 5)):
            cache[divmod(target, size)] = cache[divmod(source, size)]
    inputs = {"computed": [2], "cache_slots": [14, 15, 4, 5], "cu_inputs": [0, 4], "cu_rows": [0, 4]}
    args, memory = as_tensors(inputs | {"path": [[0, 2, 3, -1]]}, device), memory.to(device)
    committed = specops.commit_inputs_(LAYOUTS[layout](memory), **args)
    assert torch.equal(memory.cpu(), expected) and args["computed"].tolist() == [5]
    assert [part.tolist() for part in committed] == [[0, 2, 3, -1], [3], [0, 3]]


def test_a_chunk_is_kept_whole_and_a_failed_request_keeps_its_prompt(device):
    args = {"computed": [0, 0], "cache_slots": [0] * 6, "cu_inputs": [0, 2, 5], "cu_rows": [0, 0, 2]}
    assert call("commit_inputs_", device, caches=[], **args, path=[[0, 1], [-1, -1]]) == [
        *([0, 1, 2, -1, -1, -1], [1, 2], [0, 2, 3])
    ]


@pytest.mark.parametrize("layers", [65, pytest.param(230, marks=pytest.mark.long)])
def test_many_layers(device, layers):
    memory = torch.arange(3 * layers, device=device).view(3, layers)
    args = {"computed": [0], "cache_slots": [0, 1, 2], "cu_inputs": [0, 3], "cu_rows": [0, 3], "path": [[0, 2]]}
    specops.commit_inputs_(memory.split(1, 1), **as_tensors(args, device))
    assert torch.equal(memory.cpu(), torch.arange(3 * layers).view(3, layers)[[0, 2, 2]])


def test_a_cache_that_two_layers_share_is_refused(device):
    args, memory = as_tensors(VALID, device), torch.zeros(3, 3, 2, device=device)
    specops.commit_inputs_(**args | {"caches": [memory[:, :2, 0], memory[:, :2, 1]]})
    with pytest.raises(ValueError, match=r"caches\[0\] is written in place but shares memory with caches\[1\]"):
        specops.commit_inputs_(**args | {"caches": [memory[:, :2, 0], memory[:, 1:, 0]]})


@mutant("commit_inputs_")
def last_cache_not_moved(call):
    """One cache, such as an indexer's, keeps its rejected entries."""
    return call.run(caches=call.caches[:-1])


@mutant("commit_inputs_")
def tree_committed_as_a_chain(call):
    """The first entries are kept, whatever the path."""
    if call.path is None:
        return call.run()
    return call.run(path=torch.arange(call.path.shape[1]).where(call.path >= 0, -1))


@mutant("commit_inputs_")
def moves_in_reverse(call):
    """An entry is overwritten before it has moved."""
    kept, last, cu_kept = call.run(caches=[])
    for request, start in enumerate(call.cu_inputs[:-1].tolist()):
        for target, source in reversed([*enumerate(kept[cu_kept[request] : cu_kept[request + 1]].tolist(), start)]):
            for cache in call.caches:
                there, here = (divmod(int(call.cache_slots[i]), cache.shape[1]) for i in (target, source))
                cache[there] = cache[here].clone()
    return kept, last, cu_kept
