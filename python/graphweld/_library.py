"""The C functions of libgraphweld.so, as app/binding/interface.h declares them. ctypes releases the GIL in each."""

import ctypes
import json
import os
import threading
from collections.abc import Callable, Generator, Sequence
from ctypes import POINTER, c_bool, c_char_p, c_int32, c_int64, c_void_p
from typing import Any

from .__main__ import LIBRARY_PATH
from ._errors import BAD_INPUT, Error

NOTHING, TENSOR, SEQUENCE, MAPS = range(4)


class Value(ctypes.Structure):
    _fields_ = (
        ("kind", c_int32),
        ("type", c_int32),
        ("rank", c_int32),
        ("cache_axis", c_int32),
        ("cache_length", c_int64),
        ("dims", POINTER(c_int64)),
        ("data", c_void_p),
        ("tensor", c_void_p),
    )


class FeedFields(ctypes.Structure):
    _fields_ = (("names", POINTER(c_char_p)), ("values", POINTER(Value)))


class ReplyFields(ctypes.Structure):
    _fields_ = (("status", c_int32), ("count", c_int32), ("text", c_char_p), ("values", POINTER(Value)))


_library = ctypes.CDLL(LIBRARY_PATH)
_library.graphweld_release.argtypes, _library.graphweld_release.restype = [c_void_p], None
_as_method = ctypes.PYFUNCTYPE(ctypes.py_object, ctypes.py_object)(("PyInstanceMethod_New", ctypes.pythonapi))


class Reply(c_void_p):
    """Owns what a call gave."""

    # Ctrl-C could land in a finalizer that is written in Python, and would be lost there.
    __del__ = _as_method(_library.graphweld_release)

    def fields(self) -> ReplyFields:
        if not self.value:
            raise Error("out of memory", BAD_INPUT)
        return ReplyFields.from_address(self.value)

    def document(self) -> Any:
        return json.loads(self.fields().text)


def _declare(name: str, *arguments: Any) -> Callable[..., Reply]:
    function = _library[f"graphweld_{name}"]
    function.argtypes, function.restype = arguments, Reply
    return function


# Each ends with the poll, except `keep`.
describe = _declare("describe", c_void_p)
command = _declare("command", c_void_p, c_void_p, c_int64, c_void_p)
open_session = _declare("open", c_void_p, c_void_p)
run_session = _declare("run", c_void_p, c_void_p, c_bool, c_void_p)
sample_inputs = _declare("sample", c_void_p, c_void_p, c_void_p)
keep = _declare("keep", c_void_p)


def words(texts: Sequence[str]) -> ctypes.Array[c_char_p]:
    for text in texts:
        if "\0" in text:
            raise Error(f"{text!r} holds a null character")
    return (c_char_p * (len(texts) + 1))(*map(os.fsencode, texts))


def _catch_signals(caught: list[BaseException]) -> Generator[bool, None, None]:
    """Yields whether a signal's handler has raised an exception.

    Python runs pending handlers as soon as it enters a function, before any `try` in it, and ctypes would drop their
    exception. A generator is entered where it left off, inside its `try`.
    """
    try:
        yield False
        while True:
            yield False
    except GeneratorExit:
        return
    except BaseException as exception:
        caught.append(exception)
    while True:
        yield True


class _SignalWatch:
    """A poll that lets Python's signal handlers run, and stops the job if one raises, as that of Ctrl-C does."""

    def __init__(self) -> None:
        self.caught: list[BaseException] = []
        answers = _catch_signals(self.caught)
        next(answers)
        self.poll = ctypes.CFUNCTYPE(c_bool)(answers.__next__)


_idle_watches: list[_SignalWatch] = []


def call(function: Callable[..., Reply], *arguments: object) -> Reply:
    """Raises Error if the function fails, and what a signal's handler raises."""
    if threading.current_thread() is threading.main_thread():  # Handlers run on no other.
        watch = _idle_watches.pop() if _idle_watches else _SignalWatch()
        reply = function(*arguments, watch.poll)
        if watch.caught:
            raise watch.caught.pop()
        _idle_watches.append(watch)
    else:
        reply = function(*arguments, None)
    fields = reply.fields()
    if fields.status:
        raise Error(os.fsdecode(fields.text), fields.status)
    return reply
