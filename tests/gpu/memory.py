"""Judges every memory access that an op's interpreted programs make."""

import collections

import numpy as np

LOAD, STORE, ATOMIC = "load", "store", "atomic"
_NOBODY, _SEVERAL = -1, -2


class MemoryFault(AssertionError):
    pass


class Region:
    """The elements of one tensor, and not the gaps between them, as cells of at most 4 bytes."""

    def __init__(self, name, tensor, *, writable=False, initialised=True):
        self.name, self.tensor, self.writable = name, tensor, writable
        item = tensor.element_size()
        self.cell, self.start = min(item, 4), tensor.data_ptr()
        self.offsets, self.cells, self.end = None, tensor.nbytes // self.cell, self.start + tensor.nbytes
        if tensor.numel() and not tensor.is_contiguous():
            offsets = np.arange(0, item, self.cell)
            for size, stride in zip(tensor.shape, tensor.stride(), strict=True):
                offsets = np.add.outer(np.arange(size) * stride * item, offsets)
            self.offsets = np.unique(offsets)
            self.cells, self.end = len(self.offsets), self.start + int(self.offsets[-1]) + self.cell
        if writable:
            self.initialised = np.full(self.cells, initialised)
            self.forget_launch()

    def forget_launch(self):
        # For each kind of access: the program that made it, and the stretch between two barriers that it fell in.
        self.programs = {kind: np.full(self.cells, _NOBODY, np.int32) for kind in (LOAD, STORE, ATOMIC)}
        self.stretches = {kind: np.full(self.cells, _NOBODY, np.int32) for kind in (LOAD, STORE)}
        self.last_loaded = None

    def cells_at(self, addresses, width):
        """The cells that these accesses cover, or None if any lies outside the tensor."""
        offsets = addresses - self.start
        if width > self.cell:
            offsets = np.add.outer(offsets, np.arange(0, width, self.cell)).ravel()
        if self.offsets is None:
            return offsets // self.cell
        offsets -= offsets % self.cell
        cells = np.searchsorted(self.offsets, offsets)
        return cells if (self.offsets[cells] == offsets).all() else None


class Memory:
    """Raises at once for an access outside the tensors. Other faults are only noted, since wrong values excuse them."""

    def __init__(self, regions):
        self.regions, self.races, self.unset = regions, [], []
        self.program = self.stretch = 0
        self.elements_read = collections.Counter()

    def scratch_bytes(self):
        return sum(region.tensor.nbytes for region in self.regions if region.name.startswith("scratch"))

    def begin_launch(self):
        self.released = {}
        for region in self.regions:
            if region.writable:
                region.forget_launch()

    def begin_program(self, program):
        self.program, self.acquired = program, {}
        self.barrier()

    def barrier(self):
        self.stretch += 1

    def synchronise(self, address):
        """An atomic that releases what this program stored before its last barrier, and acquires what others did."""
        released = self.released.setdefault(address, {})
        self.acquired |= released
        released[self.program] = self.stretch

    def access(self, kind, pointers, mask, width, changes=None):
        """`changes()` tells which of a store's lanes alter memory."""
        addresses = pointers[np.broadcast_to(mask != 0, pointers.shape)].view(np.int64)
        if addresses.size == 0:
            return
        if (addresses % width).any():
            raise MemoryFault(f"misaligned {kind} of {width} bytes")
        low, high = int(addresses.min()), int(addresses.max()) + width
        for region in self.regions:
            if region.start <= low and high <= region.end and (region.writable or kind == LOAD):
                self.elements_read[region.name] += addresses.size * (kind == LOAD)
                if region.offsets is None and not region.writable:
                    return
                if (cells := region.cells_at(addresses, width)) is not None:
                    if region.writable:
                        self._follow(kind, region, cells, pointers, changes)
                    return
        near = min(self.regions, key=lambda region: max(region.start - low, high - region.end))
        raise MemoryFault(
            f"{kind} outside the tensors that it may touch: bytes {low - near.start} to {high - near.start} "
            f"of {near.name}, which spans {near.end - near.start}"
        )

    def _follow(self, kind, region, cells, pointers, changes):
        if kind != STORE and not region.initialised[cells].all():
            self.unset.append(f"{kind} of {region.name} before anything wrote it")
        for earlier, programs in region.programs.items():
            others = programs[cells]
            foreign = (others != _NOBODY) & (others != self.program)
            if (earlier, kind) == (STORE, LOAD) and self.acquired:
                foreign &= region.stretches[STORE][cells] >= [self.acquired.get(other, 0) for other in others]
            if earlier == kind:
                programs[cells] = np.where(foreign, _SEVERAL, self.program)
            if (earlier != kind or kind == STORE) and foreign.any():
                self.races.append(f"race on {region.name}: one program's {earlier} and another's {kind}")
        # The threads of one program race too. A lane that stores to the address that it loaded is safe.
        fresh = region.stretches[STORE][cells] == self.stretch
        if fresh.any() and (kind != STORE or (fresh.reshape(len(changes()), -1).any(1) & changes()).any()):
            self.races.append(f"no barrier between a store to {region.name} and a {kind}")
        own_lanes = pointers.size > 1 and kind == STORE and np.array_equal(pointers, region.last_loaded)
        if kind != LOAD and not own_lanes and (region.stretches[LOAD][cells] == self.stretch).any():
            self.races.append(f"no barrier between a load of {region.name} and a {kind}")
        if kind != ATOMIC:
            region.stretches[kind][cells] = self.stretch
        if kind == LOAD:
            region.last_loaded = pointers
        else:
            region.initialised[cells] = True
