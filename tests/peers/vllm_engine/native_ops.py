"""The four native ops that vLLM's CPU worker needs and that only its CPU build has, written in torch."""

import torch
from vllm import _cpu_ops
from vllm.v1.sample.ops import topk_topp_sampler


def write_cache(key, value, key_cache, value_cache, slots, *unused, **unused_by_name):
    """A cache is [blocks, heads, block size, head size]. A negative slot is padding."""
    real, block_size = (slots >= 0).nonzero()[:, 0], key_cache.shape[2]
    for cache, new in ((key_cache, key), (value_cache, value)):
        cache[slots[real] // block_size, :, slots[real] % block_size] = new[real]


def attend(*, query, key_cache, value_cache, output, query_start_loc, seq_lens, scale, block_table, **unused):
    starts = query_start_loc.tolist()
    for start, end, length, blocks in zip(starts, starts[1:], seq_lens.tolist(), block_table, strict=False):
        keys, values = (cache[blocks].transpose(0, 1).flatten(1, 2)[:, :length] for cache in (key_cache, value_cache))
        seen = torch.arange(length) <= torch.arange(length - (end - start), length)[:, None]
        output[start:end] = torch.nn.functional.scaled_dot_product_attention(
            query[start:end].transpose(0, 1), keys, values, seen, scale=scale, enable_gqa=True
        ).transpose(0, 1)


class Extension:
    """As `worker_extension_cls`, this makes each worker's process import this module."""


torch.ops._C.init_cpu_memory_env = _cpu_ops.cpu_attn_get_scheduler_metadata = lambda *args, **kwargs: None
_cpu_ops.cpu_attn_reshape_and_cache, _cpu_ops.cpu_attention_with_kv_cache = write_cache, attend
# The interpreter cannot run vLLM's top-k and top-p kernel, so vLLM takes its PyTorch version.
topk_topp_sampler.HAS_TRITON = False
