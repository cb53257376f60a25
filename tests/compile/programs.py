"""Random small programs in which in-place ops write views, between reads of the same memory.

A program grows a line at a time. A line stays only if it runs eagerly at every size, so no rule here has to know
which views exist or which values an op accepts. `print(Program(seed))` shows the source.
"""

import random

import torch

import torch_specops as specops
from tests.ops.calls import as_tensors
from tests.ops.catalogue import VALID
from torch_specops.ops import OPS

WRITERS = [op for op in VALID if OPS[op].written]
# (size, offset) of each call. The inputs grow with the size, and begin `offset` rows into their allocations.
CALLS = ((0, 0), (1, 2), (3, 1))
INPUTS = {
    "rows": (torch.float32, lambda size: (7 + size, 40 + 8 * size)),
    "batch": (torch.float32, lambda size: (12 + size, 17 + size, 24 + 2 * size)),
    "tokens": (torch.int32, lambda size: (27 + size, 32 + 16 * size)),
    "lengths": (torch.int32, lambda size: (2,)),
    "table": (torch.int32, lambda size: (20 + size, 2, 16)),
}
VIEWS = (
    *("{x}[1:]", "{x}[-5:]", "{x}[:-1]", "{x}[::2]", "{x}[{x}.shape[0] // 4 :]", "{x}[..., 1:]", "{x}[..., -16:]"),
    *("{x}[1]", "{x}[-1]", "{x}[:, -1]", "{x}[1, -6:]", "{x}.select(-1, 0)", "{x}.select(-1, {x}.shape[-1] - 2)"),
    *("{x}.narrow(0, 1, 5)", "{x}.narrow(-1, {x}.shape[-1] - 5, 5)", "{x}.chunk(2)[1]", "{x}.chunk(2, -1)[1]"),
    *("{x}.flatten(0, 1)", "{x}.view(-1)", "{x}.reshape(-1, 8)", "{x}.view(-1, 2, 16)", "{x}.transpose(0, 1)"),
    *("{x}[None]", "{x}.detach()", "{x}.view(torch.int32).view({x}.dtype)"),
)
# Compilers drop the first five, and so turn a tensor of its own into a view.
READS = (
    *("{x}.clone()", "{x}.contiguous()", "{x} + 0", "{x} * 1", "torch.cat([{x}])", "{x} + 1", "{x} - 1"),
    *("{x}.flip(0)", "{x}.amax(0)", "{x}.sum(-1, dtype={x}.dtype)", "{x}.float()", "{x}[lengths % 2]"),
    *(
        "torch.cat([{x}, {y}])",
        "{x} * torch.ones_like({x})",
        "torch.ones_like({x})",
        "torch.maximum({x}, {y})",
        "{x} + {y}.amax()",
    ),
    "{x}.clamp(-4, 4) @ {x}.clamp(-4, 4).mT",
)
CUTS = (":", ":", ":{n}", "-{n}:", "1 : {n} + 1", "-{n} - 1 : -1", ": 2 * {n} : 2")


def inputs(size, offset):
    """(allocations, inputs). The values are small integers, so that no order of arithmetic can change a result."""
    generator, allocations = torch.Generator().manual_seed(size), []
    for dtype, shape_at in INPUTS.values():
        first, *others = shape_at(size)
        high = 9 if dtype.is_floating_point else 4
        values = torch.randint(1, high, (first, *others), generator=generator).to(dtype)
        allocations.append(torch.cat([values[:offset] + 50, values, values[:1] + 70]))
    return allocations, [allocation[offset:-1] for allocation in allocations]


class Program:
    def __init__(self, seed, writes=3):
        self.random, self.lines, self.names = random.Random(seed), [], list(INPUTS)
        self.arguments = {}
        for _ in range(self.random.randint(1, writes)):
            for _ in range(self.random.randint(1, 4)):
                self._add(self._view_or_read)
            op = self.random.choice(WRITERS)
            self.arguments[op] = {n: v for n, v in as_tensors(VALID[op], "cpu").items() if n not in OPS[op].written}
            self._add(lambda op=op: self._write(op))
        for _ in range(self.random.randint(1, 3)):
            self._add(self._view_or_read)
        made = self.names[len(INPUTS) :]
        self.written = self._written_inputs()
        self.results = [name for name in made if self.random.random() < 0.7] or made

    def __str__(self):
        body = [*self.lines, f"return [{', '.join(self.results)}]"]
        return "\n    ".join([f"def forward(self, {', '.join(INPUTS)}, arguments):", *body])

    def module(self):
        scope = {"torch": torch, "specops": specops, "ops": torch.ops.specops, "__name__": __name__}
        exec(str(self), scope)
        return type("Drawn", (torch.nn.Module,), {"forward": scope["forward"]})()

    def _add(self, draw):
        """`draw` gives a line and the name that it defines, if any."""
        self.values = self._run(self.lines, *CALLS[0])
        for _ in range(2000):
            line, name = draw()
            try:
                scopes = [self._run([*self.lines, line], *call) for call in CALLS]
            except (RuntimeError, ValueError, TypeError, IndexError):
                continue
            if name is None or all(scope[name].dim() and 1 < scope[name].numel() < 50_000 for scope in scopes):
                self.lines.append(line)
                self.names += [name] if name else []
                return
        raise AssertionError(f"no line fits after {self.lines}")

    def _run(self, lines, size, offset):
        scope = {"torch": torch, "specops": specops, "ops": torch.ops.specops, "arguments": self.arguments}
        scope |= zip(INPUTS, inputs(size, offset)[1], strict=True)
        exec("\n".join(lines), scope)
        return scope

    def _written_inputs(self):
        scope = self._run([line for line in self.lines if "add_" not in line], *CALLS[0])
        return [index for index, name in enumerate(INPUTS) if scope[name]._version]

    def _pick(self, names):
        """Mostly a recent tensor, so that the lines concern the same memory."""
        return self.random.choices(names, [1 + 3 * (name in self.names[-3:]) for name in names])[0]

    def _view_or_read(self):
        x, y, name = self._pick(self.names), self._pick(self.names), f"t{len(self.lines)}"
        if self.random.random() < 0.05:
            return f"{x}.add_(1)", None
        return f"{name} = {self.random.choice(self.random.choice((VIEWS, READS))).format(x=x, y=y)}", name

    def _write(self, op):
        """The op, just before or after a read of what it writes."""
        given, touched = [], []

        def view_like(example):
            touched.append(self._pick([name for name in self.names if self.values[name].dtype == example.dtype]))
            view, kind = touched[-1], self.random.random()
            if kind < 0.6:
                view = self.random.choice(VIEWS).format(x=view)
            if 0.4 < kind < 0.9:
                view += f"[{', '.join(self.random.choice(CUTS).format(n=n) for n in example.shape)}]"
            return view

        for argument in OPS[op].written:
            example = as_tensors(VALID[op], "cpu")[argument]
            views = f"[{', '.join(map(view_like, example))}]" if isinstance(example, list) else view_like(example)
            given.append(f"{argument}={views}")
        x, name = self.random.choice(touched), f"t{len(self.lines)}"
        read, order = f"{name} = {self.random.choice(READS).format(x=x, y=x)}", self.random.random()
        others = f"arguments[{op!r}]"
        if order < 0.4:
            # The op needs the read too, so that no compiler can move it behind the op.
            first = next(key for key, value in self.arguments[op].items() if torch.is_tensor(value))
            others += f" | {{{first!r}: {others}[{first!r}] + ({name}.amax() < -1)}}"
        typed = op != "decode_step_" and self.random.random() < 0.5
        call = f"{'specops' if typed else 'ops'}.{op}({', '.join(given)}, **{others})"
        if order < 0.3:
            # A result would be computed at once. What only a later line needs is put off.
            call += f"; {name} = {name} + 2"
        return f"{read}; {call}" if order < 0.65 else f"{call}; {read}", name


def assert_equals_eager(program, graph, calls, aliases=True):
    """On the results, on all memory and, with `aliases`, on which results are views of the inputs."""
    for call in calls:
        (expected_memory, eager_inputs), (memory, graph_inputs) = inputs(*call), inputs(*call)
        expected = program.module()(*eager_inputs, program.arguments)
        actual = graph(*graph_inputs, program.arguments)
        for moment in ("after the call", "once the written inputs are overwritten")[: 1 + aliases]:
            torch.testing.assert_close(
                {"results": actual, "memory": memory},
                {"results": expected, "memory": expected_memory},
                rtol=0,
                atol=0,
                equal_nan=True,
                msg=lambda problem, where=f"{moment}, at {call}": f"{problem}\n\n{where}:\n{program}",
            )
            # Not the others: with no op of ours in sight, Inductor returns `x` itself for `x * ones`.
            for index in program.written:
                expected_memory[index].fill_(-7)
                memory[index].fill_(-7)
