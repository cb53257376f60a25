"""A request's result depends on its own values and on nothing else."""

import random
from collections.abc import Iterable

import torch
from torch import Tensor

from torch_specops.testing import calls
from torch_specops.testing.calls import Args, without
from torch_specops.testing.ops import rules_of
from torch_specops.testing.padding import fill_padding, garbage
from torch_specops.testing.subject import Results, Subject, map_tensors, require_equal


def inputs_unchanged(subject: Subject, args: Args) -> None:
    """Arguments that are only read stay as they were, and so does the memory around a written view."""
    subject(args)


def alone_or_in_any_order(subject: Subject, args: Args) -> None:
    """A request gets the same result alone and in a shuffled batch."""
    args = without(args, "budget")  # Requests compete for it.
    results, order = subject(args), list(range(calls.batch_size(args)))
    random.Random(len(order)).shuffle(order)
    if order == sorted(order):
        order.reverse()
    for requests in [order, *([request] for request in order[:2])] if len(order) > 1 else [order]:
        other = calls.take(subject.op, args, requests)
        _require_same_requests(subject, args, results, other, requests, f"the batch of requests {requests}")


def any_thread_count(subject: Subject, args: Args) -> None:
    """One, two and five host threads give the same results."""
    before = torch.get_num_threads()
    try:
        torch.set_num_threads(1)
        serial = subject(args)
        for threads in (2, 5):
            torch.set_num_threads(threads)
            require_equal(serial, subject(args), f"a run on {threads} threads, not one,")
    finally:
        torch.set_num_threads(before)


def padding_ignored(subject: Subject, args: Args) -> None:
    """Other values in the padding change no result."""
    results = subject(args)
    for name, fill in (("zeros", torch.zeros_like), ("other garbage", garbage(seed=256))):
        other = fill_padding(subject.op, args, fill)
        _require_same_requests(subject, args, results, other, range(calls.batch_size(args)), f"padding with {name}")


def any_width_or_strides(subject: Subject, args: Args) -> None:
    """Contiguous int64 arguments give the same results as any mix of int32, int64 and views."""

    def widened(tensor: Tensor) -> Tensor:
        return tensor.long() if tensor.dtype == torch.int32 and "int64" not in subject.lacks else tensor

    packed = map_tensors(args, lambda tensor: tensor.clone(memory_format=torch.contiguous_format))
    only_int32 = ("bitmask", "table", "guesses")
    other = map_tensors(packed, widened) | {
        name: value for name, value in packed.items() if name in only_int32 or isinstance(value, list)
    }
    got, expected = (map_tensors(subject(each), widened) for each in (args, other))
    require_equal(got, expected, "the call with contiguous int64 arguments")


def slots_equal_plain(subject: Subject, args: Args) -> None:
    """`slots`, `param_slots` and `flat_drafts` give the same results as the plain tensors gathered from them."""
    if live := calls.live_requests(args):
        _require_same_requests(subject, args, subject(args), calls.plain_form(subject.op, args), live, "the plain form")


def _require_same_requests(
    subject: Subject, args: Args, results: Results, other: Args, requests: Iterable[int], description: str
) -> None:
    """Request i of `other` is request `requests[i]` of `args`."""
    split = getattr(rules_of(subject.op), "by_request", _by_request)
    mine, theirs = split(args, results), split(other, subject(other))
    for position, request in enumerate(requests):
        got, expected = (
            {f"request {request}'s {name}": value for name, value in own.items()}
            for own in (mine[request], theirs[position])
        )
        require_equal(got, expected, description)


def _by_request(args: Args, results: Results) -> list[Results]:
    """Each request's share of the results, without the padding that a written tensor came with."""
    requests, live = range(calls.batch_size(args)), set(calls.live_requests(args))
    if "logits" in results:
        rows = calls.used_rows(args)
        return [{"logits": results["logits"][rows[b].start : rows[b].stop]} if b in live else {} for b in requests]
    if "table" in results:
        return [results for _ in requests]
    if results.keys() & {"invalid", "children"}:
        return [
            {name: value[rows.start : rows.stop] for name, value in results.items()} for rows in calls.owned_rows(args)
        ]
    shares = [{name: value[b] for name, value in without(results, "tokens", "lengths").items()} for b in requests]
    if "tokens" in results:
        slots, tokens, lengths = calls.slots_of(args, "slot"), results["tokens"], results["lengths"]
        for b in live:
            shares[b]["history"] = tokens[slots[b], : int(lengths[slots[b]])]
    return shares
