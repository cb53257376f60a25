"""Stands in for `sgl_kernel`, whose CPU build is not published. Import this before SGLang.

Attention and the cache's moves are written in torch. The tree ops are SGLang's own Triton kernels, interpreted.
"""

import ctypes
import os
import pkgutil
import sys
from types import ModuleType

import torch

os.environ["SGLANG_USE_CPU_ENGINE"] = "1"


def extend_attention(query, _k, _v, output, keys, values, _ks, _vs, table, slots, lengths, counts, starts, *others):
    """The cache holds the new rows already. They see each other causally, or by their request's part of `tree`."""
    scale, tree = others[1], others[7]
    for request, (slot, length, count, start) in enumerate(zip(slots, lengths, counts, starts, strict=True)):
        seen = torch.arange(length) <= torch.arange(length - count, length)[:, None]
        if tree is not None:
            seen[:, length - count :] = tree.view(-1, count, count)[request]
        rows, cached = slice(start, start + count), table[slot, :length]
        heads_first = (each.transpose(0, 1) for each in (query[rows], keys[cached], values[cached]))
        attended = torch.nn.functional.scaled_dot_product_attention(*heads_first, seen, scale=scale, enable_gqa=True)
        output[rows] = attended.transpose(0, 1)


def list_cache_places(slots, table, starts, ends, output, _width):
    places = torch.cat([table[slot, start:end] for slot, start, end in zip(slots, starts, ends, strict=True)])
    output[: len(places)] = places


def assign_cache_places(slots, table, starts, ends, places, _width):
    for slot, start, own in zip(slots, starts, places.split((ends - starts).tolist()), strict=True):
        table[slot, start : start + len(own)] = own


def pick_accepted_places(accepted_rows, places, output):
    picked = places[accepted_rows[accepted_rows >= 0]]
    output[: len(picked)] = picked


def move_cache_entries(addresses, sizes, targets, sources):
    """Every source is read before any target is written."""
    for address, size in zip(addresses.tolist(), sizes.tolist(), strict=True):
        entries = [ctypes.string_at(address + source * size, size) for source in sources.tolist()]
        for target, entry in zip(targets.tolist(), entries, strict=True):
            ctypes.memmove(address + target * size, entry, size)


def in_triton(name):
    """Looked up at the call, since the kernel's module imports this one."""

    def call(*args, **kwargs):
        spelt = {key.replace("retrive", "retrieve"): value for key, value in kwargs.items()}
        return pkgutil.resolve_name(f"sglang.kernels.ops.speculative.{name}")(*args, **spelt)

    return call


class Kernels(ModuleType):
    """SGLang imports many kernels that it does not call here."""

    def __getattr__(self, name):
        if name.startswith("__"):
            raise AttributeError(name)

        def missing(*args, **kwargs):
            raise NotImplementedError(f"sgl_kernel.{name}")

        return missing


kernels = sys.modules["sgl_kernel"] = sys.modules["sgl_kernel.speculative"] = Kernels("sgl_kernel")
kernels.__path__ = []
kernels.assign_extend_cache_locs_cpu = list_cache_places
kernels.fill_accept_out_cache_loc_cpu = pick_accepted_places
kernels.copy_all_layer_kv_cache_cpu = move_cache_entries
kernels.assign_req_to_token_pool_cpu = assign_cache_places
kernels.verify_tree_greedy_cpu = in_triton("spec_tree.verify_tree_greedy_triton")
kernels.reconstruct_indices_from_tree_mask = in_triton("reconstruct_tree.reconstruct_indices_from_tree_mask_triton")
torch.ops.sgl_kernel.extend_attention_cpu = extend_attention
# With speculation every pass extends.
torch.ops.sgl_kernel.decode_attention_cpu = kernels.decode_attention_cpu
