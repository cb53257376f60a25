"""Judges every memory access that an op's interpreted programs make."""

import collections

import numpy as np

LOAD, STORE, ATOMIC = "load", "store", "atomic"
_NOBODY, _SEVERAL = -1, -2
# AMD's; NVIDIA's warps have half as many.
_THREADS_IN_A_WARP = 64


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
        self.stretches = {kind: np.full(self.cells, _NOBODY, np.int32) for kind in (LOAD, STORE, ATOMIC)}
        # The one lane that loaded a cell in its latest stretch.
        self.loaders = np.full(self.cells, _NOBODY, np.int64)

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

    def begin_launch(self, warps):
        self.released, self.threads = {}, warps * _THREADS_IN_A_WARP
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
        live = np.broadcast_to(mask != 0, pointers.shape)
        addresses = pointers[live].view(np.int64)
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
                        self._follow_programs(kind, region, cells)
                        self._follow_threads(kind, region, cells, self._lanes(live, len(cells)), changes)
                    return
        near = min(self.regions, key=lambda region: max(region.start - low, high - region.end))
        raise MemoryFault(
            f"{kind} outside the tensors that it may touch: bytes {low - near.start} to {high - near.start} "
            f"of {near.name}, which spans {near.end - near.start}"
        )

    def _lanes(self, live, cells):
        """Names the lane of each cell. One thread holds a lane only if there are enough lanes to go round."""
        if live.size < self.threads:
            return _SEVERAL
        lanes = np.flatnonzero(live) + (hash(live.shape) % 2**31 << 32)
        return np.repeat(lanes, cells // len(lanes))

    def _follow_programs(self, kind, region, cells):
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
        if kind != LOAD:
            region.initialised[cells] = True

    def _follow_threads(self, kind, region, cells, lanes, changes):
        """The threads of one program race too, between two barriers."""
        met = {earlier: stretches[cells] == self.stretch for earlier, stretches in region.stretches.items()}
        if kind == LOAD:
            loaders = np.where(met[LOAD] & (region.loaders[cells] != lanes), _SEVERAL, lanes)
            region.loaders[cells] = loaders
            region.loaders[cells[region.loaders[cells] != loaders]] = _SEVERAL
        elif kind == STORE:
            # A thread may store where it alone has loaded, and any may store again what is there.
            met[LOAD] &= (region.loaders[cells] != lanes) | (lanes == _SEVERAL)
            if met[STORE].any():
                met[STORE] = met[STORE].reshape(len(changes()), -1).any(1) & changes()
        for earlier, racing in met.items():
            if (earlier != kind or kind == STORE) and racing.any():
                self.races.append(f"no barrier between {earlier} and {kind} on {region.name}")
        region.stretches[kind][cells] = self.stretch
