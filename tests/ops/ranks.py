"""Runs the sharded step for simulated ranks. Each is a thread, and only one runs at a time."""

import inspect
import itertools
import threading
from concurrent.futures import ThreadPoolExecutor

import torch

from benchmarks.processes import ALL_REDUCE_SHARE
from torch_specops.distributed.entry import bind_step
from torch_specops.distributed.step import sharded_step_
from torch_specops.ops import shard_stages as stages
from torch_specops.testing.subject import differs


def on_ranks(logits, step, borders, vocab_size=None, sent=None, last=None):
    """(each rank's results, its arguments). Rank r holds the columns borders[r]. `sent` collects rank 0's bytes.

    `last` changes the last rank's arguments.
    """
    turn, meeting, messages = threading.Lock(), threading.Barrier(len(borders)), [None] * len(borders)
    steps = [*[step] * (len(borders) - 1), step | (last or {})]
    steps = [{name: _copy(name, value) for name, value in own.items()} for own in steps]

    def run(rank):
        def gather(message, share=1):
            messages[rank] = message
            if sent is not None and rank == 0:
                sent.append(message.nbytes * share)
            turn.release()
            try:
                meeting.wait()
                gathered = list(messages)
                meeting.wait()
            finally:
                turn.acquire()
            return torch.stack(gathered)

        def all_reduce(message):
            return gather(message, ALL_REDUCE_SHARE).sum(0)

        start, end = borders[rank]
        size = logits.shape[1] if vocab_size is None else vocab_size
        with turn:
            shard = steps[rank].pop("logits", logits)[:, max(start, 0) : end]
            return sharded_step_(shard, bind_step((), steps[rank]), start, size, gather, all_reduce)

    with ThreadPoolExecutor(len(borders)) as pool:
        futures = [pool.submit(run, rank) for rank in range(len(borders))]
        for future in futures:
            # A rank that fails alone would leave the others waiting. They get a moment to fail too.
            future.add_done_callback(lambda done: done.exception() and _abort_soon(meeting))
    return [future.exception() or future.result() for future in futures], steps


def _abort_soon(meeting):
    timer = threading.Timer(5, meeting.abort)
    timer.daemon = True
    timer.start()


def _copy(name, value):
    return value.clone() if name in ("tokens", "lengths") else value


def split_at(*columns):
    return list(itertools.pairwise(columns))


def as_the_op(borders_for, sent=None):
    """A function with the signature of `torch.ops.specops.decode_step_`, which fails unless all ranks agree."""

    def decode_step_(logits, *arguments, **keywords):
        step = bind_step(arguments, keywords)
        results, steps = on_ranks(logits, step, borders_for(logits.shape[1]), sent=sent)
        for result, own in zip(results, steps, strict=True):
            if isinstance(result, Exception):
                raise result
            assert not any(differs(mine, first).any() for mine, first in zip(result, results[0], strict=True))
            assert all(torch.equal(own[name], steps[0][name]) for name in ("tokens", "lengths"))
        for name in ("tokens", "lengths"):
            step[name].copy_(steps[0][name])
        return tuple(results[0])

    return decode_step_


def every_stage(step):
    """Call each stage once, for the backends' compile tests. None reads another's results, so none need run."""
    logits, step = step["logits"], bind_step((), {name: value for name, value in step.items() if name != "logits"})
    floats, ints = torch.ones(len(logits)), torch.zeros(len(logits), 2, dtype=torch.int32)

    def taken_by(stage):
        return {name: step[name] for name in inspect.signature(stage).parameters if name in step}

    edited, _ = stages.edit_shard(logits, **taken_by(stages.edit_shard), vocab_start=8, vocab_size=8 + logits.shape[1])
    stages.weigh_above(logits, floats[:, None], floats, floats)
    stages.draw_bids(edited.zero_(), floats, floats, ints[:, 0], ints[:, 1], 0)
    stages.finish_shards_(ints, **taken_by(stages.finish_shards_))
