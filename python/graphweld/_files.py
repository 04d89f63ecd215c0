"""Jobs read and write files. What the caller holds in memory goes through a temporary folder."""

import contextlib
import copy
import os
import shutil
import tempfile
import weakref
from collections.abc import Mapping
from pathlib import Path
from types import TracebackType
from typing import IO, TYPE_CHECKING, Any, TypeAlias

import numpy as np

from ._errors import BAD_INPUT, Error
from ._options import path_word

if TYPE_CHECKING:
    from onnx import ModelProto

FilePath: TypeAlias = str | os.PathLike[str]
Model: TypeAlias = "FilePath | bytes | bytearray | memoryview | ModelProto"
Feed: TypeAlias = Mapping[str, Any]

_CANNOT_WRITE = 4
_MOST_MESSAGE_BYTES = 2**31 - 1  # Protobuf's limit.
_LEAST_EXTERNAL_BYTES = 1024  # Smaller tensors, such as shapes, stay where runtimes look for them.


def _copy_moving_weights(source: Any, twin: Any, data: IO[bytes]) -> None:
    """Copies a message, but writes the bytes of its large tensors to `data`. The caller's model does not change."""
    for field, value in source.ListFields():
        target = getattr(twin, field.name)
        if field.name == "raw_data" and len(value) >= _LEAST_EXTERNAL_BYTES:
            place = {"location": os.path.basename(data.name), "offset": data.tell(), "length": len(value)}
            data.write(value + bytes(-len(value) % 64))
        elif hasattr(target, "add"):
            for item in value:
                _copy_moving_weights(item, target.add(), data)
        elif hasattr(target, "extend"):
            target.extend(value)
        elif field.message_type:
            target.SetInParent()
            _copy_moving_weights(value, target, data)
        else:
            setattr(twin, field.name, value)
    if source.DESCRIPTOR.name == "TensorProto" and source.HasField("raw_data") and not twin.HasField("raw_data"):
        twin.data_location = twin.EXTERNAL
        del twin.external_data[:]
        for key, entry in place.items():
            twin.external_data.add(key=key, value=str(entry))


def _write_proto(model: "ModelProto", path: Path) -> None:
    from google.protobuf.message import EncodeError

    with contextlib.suppress(EncodeError, ValueError):  # Protobuf's implementations differ on a message too large.
        if len(content := model.SerializeToString()) <= _MOST_MESSAGE_BYTES:
            path.write_bytes(content)
            return
    content, skeleton = b"", type(model)()
    with open(f"{path}.data", "wb") as data:
        _copy_moving_weights(model, skeleton, data)
    try:
        path.write_bytes(skeleton.SerializeToString())
    except (EncodeError, ValueError):
        raise Error("the model is over 2 GiB without its tensors' raw_data\nStore weights there.", BAD_INPUT) from None


def _remove(folder: str, owner: int) -> None:
    if os.getpid() == owner:  # A forked process only borrows it.
        shutil.rmtree(folder, ignore_errors=True)


class Scratch:
    """A temporary folder, made when it is first needed. It goes with this object, or at the end of a `with`.

    Its paths mean nothing to the caller, so messages and reports get labels such as `<model>` in their place.
    """

    def __init__(self) -> None:
        self._folder: Path | None = None
        self._labels: dict[str, str] = {}

    def __enter__(self) -> "Scratch":
        return self

    def __exit__(self, kind: object, error: BaseException | None, traceback: TracebackType | None) -> None:
        if self._folder:
            self._finalizer()
        if isinstance(error, Error):
            self.relabelled_error(error)
        elif isinstance(error, OSError) and self._folder and str(self._folder) in str(error.filename or self._folder):
            advice = "Set TMPDIR to a folder with room for the model."
            raise Error(f"{self._folder}: cannot write: {error.strerror}\n{advice}", _CANNOT_WRITE) from error

    def new_path(self, label: str, extension: str = ".onnx") -> Path:
        if not self._folder:
            self._folder = Path(tempfile.mkdtemp(prefix="graphweld-")).resolve()
            self._own_folder()
        path = self._folder / f"{len(self._labels)}{extension}"
        self._labels[str(path)] = f"<{label}>"
        return path

    def path_of(self, model: Model, label: str = "model") -> str:
        if isinstance(model, str | os.PathLike):
            return path_word(model)
        path = self.new_path(label)
        if isinstance(model, bytes | bytearray | memoryview):
            path.write_bytes(model)
        elif type(model).__name__ == "ModelProto":
            _write_proto(model, path)
        else:
            raise Error(f"a model is a path, bytes or an onnx.ModelProto, not {type(model).__name__}")
        return str(path)

    def files_of(self, feed: Feed) -> dict[str, Path]:
        """A .npy file for each input."""
        files = {name: self.new_path(f"input {name}", ".npy") for name in feed}
        for name, path in files.items():
            np.save(path, numeric_array(name, feed[name]))
        return files

    def keep_only(self, model: Path) -> "Scratch":
        """Hands the folder on, with nothing in it but this model and its data file."""
        for path in map(Path, self._labels):
            if path != model:
                for file in path.parent.glob(f"{path.stem}.*"):
                    file.unlink()
        heir = copy.copy(self)
        self._folder = None
        self._finalizer.detach()
        heir._own_folder()
        return heir

    def _own_folder(self) -> None:
        self._finalizer = weakref.finalize(self, _remove, str(self._folder), os.getpid())

    def relabelled(self, text: str) -> str:
        for path, label in self._labels.items():
            text = text.replace(path, label)
        return text

    def relabelled_error(self, error: Error) -> Error:
        error.args = (self.relabelled(str(error)),)
        return error


def numeric_array(name: str, given: object) -> Any:
    try:
        array = np.asarray(given, order="C")
    except (TypeError, ValueError) as error:
        raise Error(f"the input {name}: {error}", BAD_INPUT) from None
    if array.dtype.kind not in "biuf":
        raise Error(f"the input {name} is an array of {array.dtype}, not of NumPy's numbers", BAD_INPUT)
    return array


def load_proto(path: FilePath) -> "ModelProto":
    try:
        import onnx
    except ImportError:
        raise Error("a ModelProto needs the package onnx\nRun 'pip install onnx', or write a file instead.") from None
    return onnx.load(os.fspath(path))
