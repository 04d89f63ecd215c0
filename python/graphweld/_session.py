"""graphweld's executor, behind ONNX Runtime's interface."""

import threading
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from . import _library
from ._caches import Caches
from ._errors import BAD_INPUT, Error, note
from ._files import Model, Scratch
from ._library import Value
from ._options import option_words
from ._values import Lender, received

_PROVIDER = "CPUExecutionProvider"


@dataclass(frozen=True)
class NodeArg:
    """An input or an output. An open dimension is its name, or None; a type reads like `tensor(float)`."""

    name: str
    type: str
    shape: list[int | str | None]


@dataclass(frozen=True)
class ModelMetadata:
    """What a model says about itself."""

    producer_name: str
    graph_name: str
    domain: str
    description: str
    graph_description: str
    version: int
    custom_metadata_map: dict[str, str]


def _arguments(entries: Iterable[Mapping[str, Any]]) -> list[NodeArg]:
    return [NodeArg(entry["name"], entry["type"], list(entry["shape"])) for entry in entries]


def _listed(names: Iterable[str], most: int = 8) -> str:
    first = list(names)
    return ", ".join(first[:most]) + (", ..." if len(first) > most else "")


class InferenceSession:
    """Runs a model on the CPU, at any shapes. Its methods are those of `onnxruntime.InferenceSession`.

    Several threads may share a session. Their runs take turns, and other Python code goes on meanwhile.
    """

    def __init__(
        self,
        path_or_bytes: Model,
        sess_options: Any = None,
        providers: Sequence[str | tuple[str, Mapping[str, Any]]] | None = None,
        provider_options: Sequence[Mapping[str, Any]] | None = None,
        *,
        threads: int | None = None,
        target: str | None = None,
        level: int | None = None,
    ) -> None:
        """Loads the model. An operator that cannot run is reported by the first `run`.

        Args:
            path_or_bytes: A path, a serialized model or a ModelProto.
            sess_options: ONNX Runtime's SessionOptions. Only `intra_op_num_threads` is read.
            providers: Accepted as ONNX Runtime does. A first choice other than the CPU gives a warning.
            provider_options: Not read.
            threads: For one run. The default is one for each core.
            target: The SIMD target, as `graphweld targets` lists them. The default is the best.
            level: The rewrites that are made first, from 0 to 3. The default is 2.
        """
        names = [provider if isinstance(provider, str) else provider[0] for provider in providers or ()]
        if names and names[0] != _PROVIDER:
            note(f"graphweld runs on the CPU, not on {names[0]}")
        if threads is None:
            threads = getattr(sess_options, "intra_op_num_threads", None) or None
        options = option_words("run", {"threads": threads, "target": target, "level": level})
        with Scratch() as scratch:
            path = scratch.path_of(path_or_bytes)
            self._session = _library.call(_library.open_session, _library.words([path, *options]))
        self._scratch = scratch
        self._label = scratch.relabelled(path)
        interface = self._session.document()
        self._inputs, self._outputs = interface["inputs"], interface["outputs"]
        self._input_numbers = {entry["name"]: number for number, entry in enumerate(self._inputs)}
        self._output_numbers = {entry["name"]: number for number, entry in enumerate(self._outputs)}
        self._metadata = interface["metadata"]
        self._caches = Caches(interface["caches"])
        self._lock = threading.Lock()

    def get_inputs(self) -> list[NodeArg]:
        """The inputs that a feed must have."""
        return _arguments(entry for entry in self._inputs if not entry["has_default"])

    def get_overridable_initializers(self) -> list[NodeArg]:
        """The inputs that have a default."""
        return _arguments(entry for entry in self._inputs if entry["has_default"])

    def get_outputs(self) -> list[NodeArg]:
        """The outputs, in the order in which `run(None, feed)` returns them."""
        return _arguments(self._outputs)

    def get_modelmeta(self) -> ModelMetadata:
        """The model's producer, description and metadata."""
        return ModelMetadata(**self._metadata)

    def get_providers(self) -> list[str]:
        """Always the CPU's."""
        return [_PROVIDER]

    def run(
        self, output_names: Sequence[str] | None, input_feed: Mapping[str, Any], run_options: Any = None
    ) -> list[Any]:
        """Computes the named outputs, or all of them for None. `run_options` is not read.

        A tensor is an array, a sequence a list of arrays, and an empty optional None. Dense inputs are read in place.
        Outputs are the caller's own, except that a decoder's caches are read-only views while each run is fed those of
        the run before.

        Raises:
            Error: A name, type or shape does not fit the model, or the model cannot run on these inputs.
        """
        wanted = self._numbers_of(output_names)
        feed = self._in_order(input_feed)
        caches = self._caches
        with self._lock:
            is_decoding = caches.take_back(feed)
            if is_decoding and caches.are_in_session:
                for number in caches.inputs:
                    feed[number] = None
            lender = Lender()
            inputs = self._describe(feed, lender)
            try:
                reply = _library.call(_library.run_session, self._session, inputs, is_decoding)
            except Error as error:
                raise self._scratch.relabelled_error(error) from None
            values = reply.fields().values
            outputs = {}
            for number in wanted:
                value = values[number]
                outputs[number] = received(value) if value.cache_axis < 0 else caches.view(number, value)
            caches.remember(outputs, are_in_session=is_decoding)
        return [outputs[number] for number in wanted]

    def _sample(self, options: Mapping[str, Any]) -> dict[str, Any]:
        """The feed on which the main job would time the model, given its options for test inputs."""
        words = _library.words(option_words("optimize", options))
        with self._lock:
            reply = _library.call(_library.sample_inputs, self._session, words)
        values = reply.fields().values
        feed = {name: received(values[number], may_be_shared=True) for name, number in self._input_numbers.items()}
        return {name: value for name, value in feed.items() if value is not None}

    def _numbers_of(self, output_names: Sequence[str] | None) -> Sequence[int]:
        if not output_names:
            return range(len(self._outputs))
        if isinstance(output_names, str):
            raise Error(f"the outputs are named in a list: run([{output_names!r}], feed)")
        return [self._number_of(name, "output", self._output_numbers) for name in output_names]

    def _in_order(self, input_feed: Mapping[str, Any]) -> list[Any]:
        if not isinstance(input_feed, Mapping):
            raise Error(f"a feed is a dict of arrays by their inputs' names, not {type(input_feed).__name__}")
        feed = [None] * len(self._inputs)
        for name, given in input_feed.items():
            feed[self._number_of(name, "input", self._input_numbers)] = given
        return feed

    def _number_of(self, name: str, role: str, numbers: Mapping[str, int]) -> int:
        if name in numbers:
            return numbers[name]
        raise Error(f"{self._label}: the model has no {role} {name!r}\nIts {role}s are: {_listed(numbers)}", BAD_INPUT)

    def _describe(self, feed: Sequence[Any], lender: Lender) -> Any:
        values = (Value * len(feed))()
        for number, given in enumerate(feed):
            if given is None:
                continue
            entry = self._inputs[number]
            describe = lender.sequence if "seq(" in entry["type"] else lender.tensor
            try:
                values[number] = describe(given, entry["element"])
            except (TypeError, ValueError, OverflowError, Error) as error:
                raise Error(f"{self._label}: the input {entry['name']}: {error}", BAD_INPUT) from None
        return values
