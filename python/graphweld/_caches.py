"""A decoder's key/value caches, which stay in the session while the caller feeds back what it got."""

import weakref
from collections.abc import Sequence
from typing import Any

from ._library import Value
from ._values import Array, view_of


class Caches:
    """A cache is an input to which the model appends to give an output.

    A run normally returns copies. Once the caller has fed those back, it is decoding, and gets read-only views of
    storage to which later steps only append. Feeding these back costs nothing, and an older one stays valid.
    """

    def __init__(self, links: Sequence[Sequence[int]]) -> None:
        self.inputs = [link[0] for link in links]
        self.outputs = [link[1] for link in links]
        self.are_in_session = False  # Whether the arrays last given out are views of what the session holds.
        self._given: list[weakref.ref[Array]] = []
        self._storage: dict[int, tuple[int, Array]] = {}  # By output: its address, and all of its room.

    def take_back(self, feed: Sequence[object]) -> bool:
        """Whether the feed has the caches of the last run. They are forgotten, in case this run fails halfway."""
        given, self._given = self._given, []
        return bool(given) and all(
            feed[index] is not None and feed[index] is array() for index, array in zip(self.inputs, given, strict=True)
        )

    def view(self, output: int, value: Value) -> Any:
        address, room = self._storage.get(output, (0, None))
        if room is None or address != value.data:
            room = view_of(value, writable=False)
            self._storage[output] = (value.data if room.size else 0, room)
        return room[(slice(None),) * value.cache_axis + (slice(value.cache_length),)]

    def remember(self, outputs: dict[int, Any], are_in_session: bool) -> None:
        self.are_in_session = are_in_session
        if all(index in outputs for index in self.outputs):
            self._given = [weakref.ref(outputs[index]) for index in self.outputs]
