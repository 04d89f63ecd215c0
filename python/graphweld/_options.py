"""Keywords as words of a command line. The library lists its flags, so a new flag needs no code here."""

import difflib
import os
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from . import _library
from ._errors import Error

_PROGRAM = _library.call(_library.describe).document()

__version__: str = _PROGRAM["version"]


def flags_of(command: str) -> dict[str, dict[str, Any]]:
    """By keyword: `--input-shape` is `input_shape`."""
    return {
        name[2:].replace("-", "_"): flag | {"name": name}
        for flag in _PROGRAM["commands"][command]
        for name in flag["names"]
        if name.startswith("--")
    }


def path_word(path: str | os.PathLike[str]) -> str:
    text = os.fspath(path)
    return os.path.join(".", text) if text.startswith("-") else text


def _is_list(value: object) -> bool:
    return isinstance(value, Iterable) and not isinstance(value, str | bytes)


def _text(value: Any) -> str:
    if isinstance(value, bytes | os.PathLike):
        return os.fsdecode(value)
    if _is_list(value):  # A shape.
        return ",".join("-1" if size is None else str(size) for size in value)
    return str(value)


def _values(flag: Mapping[str, Any], value: Any) -> list[str]:
    """One for each time that the flag is given."""
    if isinstance(value, Mapping):
        separator = "=" if "=" in flag["value"] else ":"
        return [_text(item) if name is None else f"{name}{separator}{_text(item)}" for name, item in value.items()]
    if not _is_list(value):
        return [_text(value)]
    items = list(value)
    is_one_shape = "D,D" in flag["value"] and any(not isinstance(item, str) for item in items)
    return [_text(items)] if is_one_shape else [_text(item) for item in items]


def _keyword_words(flags: Mapping[str, Mapping[str, Any]], keyword: str, value: Any) -> list[str]:
    flag, opposite = flags.get(keyword), flags.get(f"no_{keyword}")
    if not flag and not opposite:
        nearest = difflib.get_close_matches(keyword, [name.removeprefix("no_") for name in flags], n=1)
        raise Error(f"unknown option '{keyword}'" + "".join(f"; did you mean '{name}'?" for name in nearest))
    if value is None:
        return []
    if isinstance(value, bool | np.bool_):
        chosen = flag if value else opposite
        if chosen and chosen["needs_value"]:
            raise Error(f"'{keyword}' takes a value ({chosen['value']}), not {value}")
        return [chosen["name"]] if chosen else []
    if not flag or not flag["takes_value"]:
        raise Error(f"'{keyword}' is True or False, not {value!r}")
    # Joined by '=', a value may start with a dash. An empty one must be a word of its own.
    pairs = [[f"{flag['name']}={text}"] if text else [flag["name"], ""] for text in _values(flag, value)]
    return [word for pair in pairs for word in pair]


def option_words(command: str, options: Mapping[str, Any]) -> list[str]:
    flags = flags_of(command)
    return [word for keyword, value in options.items() for word in _keyword_words(flags, keyword, value)]


def options_in_group(group: str, options: Mapping[str, Any]) -> dict[str, Any]:
    """Those that `graphweld optimize --help` lists under this heading."""
    flags = flags_of("optimize")
    return {key: value for key, value in options.items() if key in flags and flags[key]["group"] == group}
