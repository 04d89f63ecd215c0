"""NumPy arrays, to and from the library's values."""

import math
from collections.abc import Mapping, Sequence
from ctypes import POINTER, addressof, c_int64, cast, string_at
from types import SimpleNamespace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from . import _library
from ._errors import BAD_INPUT, Error
from ._library import MAPS, NOTHING, SEQUENCE, TENSOR, Value

Array = NDArray[Any]

# ONNX's numbers of the element types.
_STRING = 8
_PLAIN_NAMES = {
    1: "float32",
    2: "uint8",
    3: "int8",
    4: "uint16",
    5: "int16",
    6: "int32",
    7: "int64",
    9: "bool",
    10: "float16",
    11: "float64",
    12: "uint32",
    13: "uint64",
}
# Types that graphweld only passes on, and those that NumPy has through the package ml_dtypes.
_OTHER_NAMES = {
    14: "complex64",
    15: "complex128",
    16: "bfloat16",
    17: "float8_e4m3fn",
    18: "float8_e4m3fnuz",
    19: "float8_e5m2",
    20: "float8_e5m2fnuz",
    24: "float8_e8m0fnu",
}
_PLAIN_TYPES = {number: np.dtype(name) for number, name in _PLAIN_NAMES.items()}
_PLAIN_NUMBERS = {dtype: number for number, dtype in _PLAIN_TYPES.items()}
_NUMBERS = {name: number for number, name in (_PLAIN_NAMES | _OTHER_NAMES).items()}


def _dtype_of(number: int) -> np.dtype[Any]:
    if number == _STRING:
        return np.dtype(object)
    if number in _PLAIN_TYPES:
        return _PLAIN_TYPES[number]
    if number not in _OTHER_NAMES:
        raise Error(f"ONNX's element type {number} has no NumPy form here\nCast it inside the model.", BAD_INPUT)
    name = _OTHER_NAMES[number]
    if name.startswith("complex"):
        return np.dtype(name)
    try:
        import ml_dtypes
    except ImportError:
        raise Error(f"NumPy needs another package for {name}\nRun: pip install ml_dtypes", BAD_INPUT) from None
    dtype: np.dtype[Any] = np.dtype(getattr(ml_dtypes, name))
    return dtype


class Lender:
    """Describes arrays to the library, and keeps what the descriptions point to. Dense arrays are not copied."""

    def __init__(self) -> None:
        self._lent: list[object] = []

    def tensor(self, given: object, element: int) -> Value:
        """Python's lists and numbers take the type `element`; arrays keep theirs. Raises TypeError or ValueError."""
        is_untyped = type(given) in (list, tuple, int, float, bool)
        array = np.asarray(given, _dtype_of(element) if is_untyped else None, order="C")
        number = _PLAIN_NUMBERS.get(array.dtype)
        if number is None:
            if array.dtype.kind in "OSUT":
                return self._strings(array)
            number = _NUMBERS.get(array.dtype.name)
            if number is None:
                raise TypeError(f"ONNX has no tensors of {array.dtype}")
            array = array.astype(array.dtype.newbyteorder("="), copy=False)
        return self._describe(TENSOR, number, array.shape, array.ctypes.data, array)

    def sequence(self, given: object, element: int) -> Value:
        if not isinstance(given, list | tuple):
            raise TypeError(f"a sequence is a list of arrays, not {type(given).__name__}")
        return self._list(SEQUENCE, element, (len(given),), [self.tensor(item, element) for item in given])

    def feeds(self, feeds: Sequence[Mapping[str, Array]]) -> Any:
        described = []
        for feed in feeds:
            values = (Value * len(feed))(*(self.tensor(array, 0) for array in feed.values()))
            described.append(_library.FeedFields(_library.words(list(feed)), values))
        self._lent += described
        return (_library.FeedFields * len(described))(*described)

    def _strings(self, array: Array) -> Value:
        items = []
        for text in array.flat:
            if not isinstance(text, str | bytes):
                raise TypeError(f"it is no array of numbers or of strings: it holds a {type(text).__name__}")
            encoded = text.encode(errors="surrogateescape") if isinstance(text, str) else text
            items.append(self.tensor(np.frombuffer(encoded, np.uint8), 0))
        return self._list(TENSOR, _STRING, array.shape, items)

    def _list(self, kind: int, element: int, shape: tuple[int, ...], items: list[Value]) -> Value:
        packed = (Value * len(items))(*items)
        return self._describe(kind, element, shape, addressof(packed), packed)

    def _describe(self, kind: int, element: int, shape: tuple[int, ...], address: int, owner: object) -> Value:
        dims = (c_int64 * len(shape))(*shape)
        self._lent += (owner, dims)
        return Value(kind, element, len(shape), -1, 0, dims, address)


def _items(value: Value, count: int) -> list[Value]:
    return cast(value.data, POINTER(Value))[:count] if count else []


def view_of(value: Value, writable: bool) -> Array:
    """An array over the library's tensor, which lives as long as the array does."""
    dtype, shape = _dtype_of(value.type), tuple(value.dims[: value.rank])
    if 0 in shape:
        return np.empty(shape, dtype)
    kept = _library.keep(value.tensor)
    kept.fields()
    interface = {"version": 3, "shape": shape, "typestr": f"V{dtype.itemsize}", "data": (value.data, not writable)}
    return np.asarray(SimpleNamespace(__array_interface__=interface, kept=kept)).view(dtype)


def received(value: Value, may_be_shared: bool = False) -> Any:
    """An array that is the caller's own, a list of them, a list of dicts, or None."""
    if value.kind == NOTHING:
        return None
    if value.kind == SEQUENCE:
        return [received(item, may_be_shared=True) for item in _items(value, value.dims[0])]
    if value.kind == MAPS:
        keys, *rows = (received(item).tolist() for item in _items(value, value.dims[0]))
        return [dict(zip(keys, row, strict=True)) for row in rows]
    if value.type == _STRING:
        shape = value.dims[: value.rank]
        texts = [string_at(item.data, item.dims[0]) for item in _items(value, math.prod(shape))]
        return np.array([text.decode(errors="surrogateescape") for text in texts], object).reshape(shape)
    # The executor hands on, and does not copy, the tensors that it has no kernels for: they may be the model's.
    if may_be_shared or value.type not in _PLAIN_TYPES:
        return view_of(value, writable=False).copy()
    return view_of(value, writable=True)
