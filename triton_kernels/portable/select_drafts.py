"""One launch takes each request's k best nodes. With a budget, a second drops the batch's worst ones.

Nodes and places are held as fp32, since Ascend's vector unit orders only floats.
"""

import torch
import triton
import triton.language as tl

from torch_specops.limits import MAX_DRAFTS
from torch_specops.triton_kernels.portable.lanes import ASCEND
from torch_specops.triton_kernels.portable.launch import Call, unspecialized
from torch_specops.triton_kernels.portable.values import (
    INF,
    INT_MAX,
    load_count,
    load_int,
    load_long,
    row_of,
    to_float,
    value_of_key,
)

_NARROW, _WIDE = tl.constexpr(128), tl.constexpr(MAX_DRAFTS)
# A node's label is `node * _LABELS + its parent's row in the result`, so one minimum finds both.
_LABELS = tl.constexpr(2 * MAX_DRAFTS)
_TILE = tl.constexpr(2048)
_BITS_OF_INF = tl.constexpr(0x7F800000)


def select_drafts(call: Call) -> None:
    batch, num_places = len(call["sources"]), call["sources"].numel()
    if ASCEND:
        call.set(chances=call["chances"].float())
    call.set(batch=batch, num_nodes=call["drafts"].shape[1], num_places=num_places)
    call.scratch("worths", batch, call["k"], dtype=torch.float32)
    call.launch(take_best_kernel, batch if num_places else 0, warps=4)
    if call["budget"] is not None:
        call.launch(spend_budget_kernel, min(num_places, 1), warps=8)


@triton.jit
def _parent_of(drafts, drafts_format, parents, parents_format, nodes, live):
    """As fp32; -2, which nothing leads to, for padding."""
    token = load_long(drafts, drafts_format, nodes, live, -1)
    return load_int(parents, parents_format, nodes, (token >= 0) & (token <= INT_MAX), -2).to(tl.float32)


@triton.jit
def _take_best(
    kept_drafts, kept_parents, sources, worths, k, drafts, drafts_format, parents, parents_format, chances,
    chances_stride1, num_nodes, WIDTH: tl.constexpr,
):  # fmt: skip
    """The best node that is left always has its parent taken, so each turn need only admit one node's children."""
    nodes = tl.arange(0, WIDTH)
    positions = nodes.to(tl.float32)
    if ASCEND:
        own = tl.load(chances + nodes, mask=nodes < num_nodes, other=0.0)
        follows = tl.full((WIDTH,), -2.0, tl.float32)
        for index in range(num_nodes):
            parent = _parent_of(drafts, drafts_format, parents, parents_format, index, True)
            follows = tl.where(positions == tl.cast(index, tl.float32), parent, follows)
    else:
        own = to_float(tl.load(row_of(chances, chances_stride1, nodes), mask=nodes < num_nodes))
        follows = _parent_of(drafts, drafts_format, parents, parents_format, nodes, nodes < num_nodes)
    own = tl.where(own > -INF, own, -INF)
    frontier, labels = tl.where(follows == -1.0, own, -INF), positions * _LABELS
    for place in range(k):
        worth = tl.max(frontier, 0)
        label = tl.min(tl.where(frontier == worth, labels, 1.0 * WIDTH * _LABELS), 0).to(tl.int32)
        node, found = label // _LABELS, worth > -INF
        tl.store(kept_drafts + place, load_int(drafts, drafts_format, node, found, -1))
        tl.store(kept_parents + place, tl.where(found, label % _LABELS - 1, -1))
        tl.store(sources + place, tl.where(found, node, -1))
        tl.store(worths + place, worth)
        children = follows == node.to(tl.float32)
        frontier = tl.where(children, tl.minimum(own, worth), frontier)
        frontier = tl.where(positions == node.to(tl.float32), -INF, frontier)
        labels = tl.where(children, positions * _LABELS + tl.cast(place + 1, tl.float32), labels)


@unspecialized
def take_best_kernel(
    kept_drafts, kept_parents, sources, worths, k, batch, num_nodes, drafts, drafts_format, drafts_stride,
    parents, parents_format, parents_stride, chances, chances_stride, chances_stride1,
):  # fmt: skip
    """A program holds one request's nodes on the chip, and takes the k best in order."""
    for request in range(tl.program_id(0), batch, tl.num_programs(0)):
        first = tl.cast(request, tl.int64) * k
        own_drafts, own_parents = row_of(drafts, drafts_stride, request), row_of(parents, parents_stride, request)
        own_chances = row_of(chances, chances_stride, request)
        if num_nodes <= _NARROW:
            _take_best(
                kept_drafts + first, kept_parents + first, sources + first, worths + first, k, own_drafts,
                drafts_format, own_parents, parents_format, own_chances, chances_stride1, num_nodes, _NARROW,
            )  # fmt: skip
        else:
            _take_best(
                kept_drafts + first, kept_parents + first, sources + first, worths + first, k, own_drafts,
                drafts_format, own_parents, parents_format, own_chances, chances_stride1, num_nodes, _WIDE,
            )  # fmt: skip


@triton.jit
def _ahead(worths, num_places, base, bar, cut):
    """Whether each place of a tile is worth more than `bar`, or as much and lies before `cut`."""
    places = base + tl.arange(0, _TILE)
    own = tl.load(worths + places, mask=places < num_places, other=-INF)
    return (own > bar) | ((own == bar) & (tl.arange(0, _TILE).to(tl.float32) < tl.cast(cut - base, tl.float32)))


@triton.jit
def _count_ahead(worths, num_places, bar, cut):
    counts = tl.zeros((_TILE,), tl.int32)
    for base in range(0, num_places, _TILE):
        counts += tl.where(_ahead(worths, num_places, base, bar, cut), 1, 0)
    return tl.sum(counts, 0)


@triton.jit
def _drop(values, places, num_places, kept):
    inside = places < num_places
    tl.store(values + places, tl.where(kept, tl.load(values + places, mask=inside, other=-1), -1), mask=inside)


@unspecialized
def spend_budget_kernel(kept_drafts, kept_parents, sources, worths, num_places, budget, budget_format):
    """One program bisects for the worth at which the budget runs out, then for the last tie that it covers."""
    allowed = load_count(budget, budget_format, 0, num_places)
    if _count_ahead(worths, num_places, -INF, 0) > allowed:
        too_low, enough = tl.cast(-_BITS_OF_INF, tl.int64), tl.cast(_BITS_OF_INF, tl.int64)
        while enough - too_low > 1:
            middle = (too_low + enough) >> 1
            fits = _count_ahead(worths, num_places, value_of_key(middle.to(tl.int32)), 0) <= allowed
            too_low, enough = tl.where(fits, too_low, middle), tl.where(fits, middle, enough)
        bar, cut, too_far = value_of_key(enough.to(tl.int32)), tl.cast(0, tl.int32), tl.cast(num_places, tl.int32)
        while too_far - cut > 1:
            place = (cut + too_far) >> 1
            fits = _count_ahead(worths, num_places, bar, place) <= allowed
            cut, too_far = tl.where(fits, place, cut), tl.where(fits, too_far, place)
        for base in range(0, num_places, _TILE):
            places, kept = base + tl.arange(0, _TILE), _ahead(worths, num_places, base, bar, cut)
            _drop(kept_drafts, places, num_places, kept)
            _drop(kept_parents, places, num_places, kept)
            _drop(sources, places, num_places, kept)
