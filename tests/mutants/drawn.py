"""The calls that a strategy draws."""

import functools

from torch_specops import testing
from torch_specops.testing import Scale
from torch_specops.testing.search import rounds, search


@functools.cache
def draw_calls(op, count, scales=(Scale.TINY, Scale.VECTOR), **options):
    calls = []
    for index, (scale, examples) in enumerate(rounds(count, scales)):
        search(testing.arguments(op, scale=scale, **options), calls.append, examples, str(index), 0)
    return calls
