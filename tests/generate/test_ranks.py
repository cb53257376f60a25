"""Two gloo ranks agree with one process without exchanging anything while they sample."""

import datetime

import torch
import torch.distributed as dist
import torch.multiprocessing

from tests.generate.models import EAGER, PROMPTS, accepted, tiny_model, tiny_tokenizer, tokens_of
from torch_specops.decoding import generate

SEEDS = [11, 12, 13, 14]
SETTINGS = {"temperature": 0.8, "top_p": 0.95, "max_tokens": 30, "drafts": EAGER}


def decode_on_rank(rank, store, expected):
    torch.set_num_threads(1)
    timeout = datetime.timedelta(seconds=120)
    dist.init_process_group("gloo", init_method=store.as_uri(), rank=rank, world_size=2, timeout=timeout)
    model, tokenizer = tiny_model(), tiny_tokenizer()
    # The ranks' own generators differ, and must not matter.
    torch.manual_seed(rank)
    collectives = dist.group.WORLD._get_sequence_number_for_group
    before = collectives()
    shared = generate(model, tokenizer, PROMPTS, seed=SEEDS, **SETTINGS)
    share = generate(model, tokenizer, PROMPTS[rank::2], seed=SEEDS[rank::2], **SETTINGS)
    assert collectives() == before

    gathered = [None, None]
    dist.all_gather_object(gathered, (tokens_of(shared), tokens_of(share)))
    assert collectives() > before
    assert gathered == [(expected, expected[0::2]), (expected, expected[1::2])]
    dist.destroy_process_group()


def test_two_ranks_that_share_or_split_a_batch_get_one_processs_tokens(tiny, tmp_path, monkeypatch):
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo")
    alone = generate(*tiny, PROMPTS, seed=SEEDS, **SETTINGS)
    assert accepted(alone) > 0
    torch.multiprocessing.spawn(decode_on_rank, (tmp_path / "store", tokens_of(alone)), nprocs=2)
