"""The chip's tensors as the inputs of reruns."""

from collections import OrderedDict, deque
from collections.abc import Iterable, Mapping
from contextlib import suppress
from typing import Any

import numpy as np

from ortops.analysis.accuracy.metrics import is_text
from ortops.analysis.compare.reference import in_shape_of
from ortops.analysis.compare.reruns import Rerunner, is_narrow
from ortops.analysis.tensor_keys import varying
from ortops.chip.dump.contents import DumpTensor
from ortops.definition import Array
from ortops.errors import InputError

_HELD_BYTES = 2**26


class Recorded:
    """A container of the tensors' names. A file's shape is known only from a rerun, so they join in graph order."""

    def __init__(
        self, rerunner: Rerunner, feeds: Mapping[str, Any], tensors: Mapping[str, DumpTensor]
    ) -> None:
        self.rerunner, self.feeds, self._tensors = rerunner, feeds, dict(tensors)
        self.varying = varying(rerunner.executor.model.graph)
        self.is_narrow = self.is_wide = self.in_bfloat16 = False
        """Whether the chip is known to compute in 16 bits, and in more."""
        self._places = {name: place for place, name in enumerate(rerunner.values)}
        self._waiting = deque(name for name in rerunner.values if name in tensors)
        self._likes: dict[str, Array] = {}
        self._held = OrderedDict[str, Array]()
        self._bytes, self._spoilt = 0, set[str]()

    def __contains__(self, name: object) -> bool:
        return name in self._likes or name in self.feeds

    def add(self, name: str, tensor: DumpTensor, found: Array, like: Array) -> None:
        """Make a tensor an input of later reruns, in the type of `like`."""
        value, simulation = self.rerunner.values[name], self.rerunner.executor.simulation
        if (
            value not in self.varying
        ):  # The chip's differ, since the compiler folds nodes into them.
            return
        dtype = np.float32 if simulation and simulation.is_widened(value) else like.dtype
        with np.errstate(all="ignore"):
            self._hold(name, found.astype(dtype, copy=False))
        self._tensors[name] = tensor
        self._likes[name] = np.broadcast_to(np.zeros((), dtype), found.shape)
        if found.dtype.kind not in "biuOSU" and not (self.is_narrow or is_narrow(like)):
            self.is_narrow = is_narrow(found) and (found.itemsize == 2 or bool(found.any()))
            self.is_wide |= name not in self.feeds and not is_narrow(found)

    def reach(self, name: str) -> None:
        """Add the tensors before this one that nobody has judged."""
        while self._waiting and self._places[self._waiting[0]] <= self._places[name]:
            if (each := self._waiting.popleft()) != name and each not in self._likes:
                with suppress(InputError):
                    like = (
                        self.feeds[each]
                        if each in self.feeds
                        else self.rerunner.run(self.rerunner.group(each, self), self.read)
                    )
                    tensor = self._tensors[each]
                    self.add(each, tensor, in_shape_of(tensor, like), like)

    def read(self, name: str) -> Any:
        if (like := self._likes.get(name)) is None:
            return self.feeds[name]
        if name not in self._held:
            with np.errstate(all="ignore"):
                self._hold(
                    name, in_shape_of(self._tensors[name], like).astype(like.dtype, copy=False)
                )
        self._held.move_to_end(name)
        return self._held[name]

    def _hold(self, name: str, array: Array) -> None:
        self._held[name], self._bytes = array, self._bytes + array.nbytes
        while self._bytes > _HELD_BYTES and len(self._held) > 1:
            self._bytes -= self._held.popitem(last=False)[1].nbytes

    def spoil(self, name: str, found: Array) -> None:
        """Note a NaN or an infinity that a fault has made. What kernels make of those varies."""
        if not is_text(found) and not (found.real < np.inf).all():
            self._spoilt.add(name)

    def is_spoilt(self, names: Iterable[str]) -> bool:
        return not self._spoilt.isdisjoint(names)
