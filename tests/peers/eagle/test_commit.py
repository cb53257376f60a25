"""The commits against SGLang's kernels, on its own pools."""

import pytest
import torch

import torch_specops as specops
from tests.peers import no_torchvision  # noqa: F401
from tests.peers.draws import accepted_paths, seeded, seeds

# isort: split
from sglang.kernels.ops.kvcache.cache_move import copy_all_layer_kv_cache_tiled
from sglang.kernels.ops.mamba.mamba_state_scatter_triton import _fused_mamba_state_scatter_with_mask_kernel
from sglang.srt.mem_cache.memory_pool import MHATokenToKVPool

BATCH, ROWS, LAYERS, PAGE = 3, 5, 2, 4
OFFSETS = torch.arange(BATCH + 1) * ROWS


@seeds
@pytest.mark.parametrize("layout", ["nhd", "hnd"])
def test_cache_moves_match(seed, layout):
    pool = MHATokenToKVPool(
        32, PAGE, torch.bfloat16, 2, 8, LAYERS, "cpu", False, kv_cache_layout=layout, enable_alt_stream=False
    )
    buffers, path = [*pool.k_buffer, *pool.v_buffer], accepted_paths(seeded(seed), BATCH, ROWS)
    before = [each.normal_().clone() for each in buffers]
    cache_slots = (PAGE + torch.randperm(32)[: BATCH * ROWS]).view(BATCH, ROWS)
    targets, sources = cache_slots[path >= 0], cache_slots.gather(1, path.clamp(min=0))[path >= 0]
    assert pool.use_hnd == (layout == "hnd")
    if pool.use_hnd:
        pool.move_kv_cache(targets, sources)
    else:
        addresses, strides = torch.tensor([[each.data_ptr(), each[0].nbytes] for each in buffers]).T.contiguous()
        copy_all_layer_kv_cache_tiled[len(buffers), 1](addresses, strides, targets, sources, len(sources), 16, 32)
    theirs = [each.clone() for each in buffers]

    torch._foreach_copy_(buffers, before)
    views = [each.transpose(1, 2) if pool.use_hnd else each.unflatten(0, (-1, PAGE)) for each in buffers]
    specops.commit_inputs_(views, torch.zeros(BATCH).long(), cache_slots.flatten(), OFFSETS, OFFSETS, path)
    torch.testing.assert_close(buffers, theirs, rtol=0, atol=0)


@seeds
def test_recurrent_states_match(seed):
    path, slots = accepted_paths(seeded(seed), BATCH, ROWS), torch.randperm(6)[:BATCH]
    ours, after_each = torch.randn(LAYERS, 6, 2, 4), torch.randn(LAYERS, BATCH, ROWS, 2, 4)
    theirs = ours.clone()
    # Its launcher refuses CPU tensors.
    indices = slots.int(), path.amax(1).int(), torch.arange(BATCH).int()
    strides = *after_each.stride()[:3], *theirs.stride()[:2]
    _fused_mamba_state_scatter_with_mask_kernel[BATCH, LAYERS, 1](
        after_each, theirs, *indices, 8, *strides, BATCH, ROWS, 6, BLOCK_SIZE=8
    )
    inputs = torch.arange(BATCH * ROWS)
    kept = specops.commit_inputs_([torch.zeros(len(inputs), 1)], slots * 0, inputs, OFFSETS, OFFSETS, path)
    specops.commit_states_(list(ours[:, :, None]), list(after_each.flatten(1, 2)), kept.kept, kept.cu_kept, slots=slots)
    assert ours.equal(theirs)
