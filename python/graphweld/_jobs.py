"""The commands optimize, verify and inspect, as functions."""

import copy
import functools
import itertools
import os
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

from ._commands import run_command
from ._errors import Error, note
from ._files import Feed, FilePath, Model, Scratch, load_proto, numeric_array
from ._options import path_word
from ._runtimes import add_runtime_check, require_runtime

if TYPE_CHECKING:
    from onnx import ModelProto

Samples = FilePath | Feed | Iterable[Feed]


class Result:
    """What `optimize` gives.

    Attributes:
        report: The report, as `schemas/report.schema.json` describes it.
        summary: The table that the command prints. `str(result)` gives it too.
    """

    def __init__(self, path: Path, report: dict[str, Any], summary: str, keeper: Scratch) -> None:
        self.report = report
        self.summary = summary
        self._path = path
        self._keeper = keeper  # Of the file, unless the caller named one.

    def __str__(self) -> str:
        return self.summary

    @functools.cached_property
    def model(self) -> "ModelProto":
        """The optimized model, with its weights. It is read when first asked for, and needs the package `onnx`."""
        if self._path.suffix == ".onnx":
            return load_proto(self._path)
        with Scratch() as scratch:
            self.save(path := scratch.new_path("result"))
            return load_proto(path)

    def save(self, path: FilePath, *, external_data: bool = False) -> None:
        """Writes the model as the job made it, in the format that the extension names. It does not need `onnx`."""
        run_command("convert", [str(self._path)], {"output": path, "external_data": external_data}, self._keeper)


@dataclass(frozen=True)
class Verdict:
    """What `verify` gives. It is true if the models agree.

    Attributes:
        status: "passed", "failed", or "unverified" if the models could not be compared.
        reason: Why it did not pass.
        report: The report, as `schemas/report.schema.json` describes it.
    """

    status: Literal["passed", "failed", "unverified"]
    reason: str | None
    report: dict[str, Any] = field(repr=False)

    def __bool__(self) -> bool:
        return self.status == "passed"


def _feeds(samples: Samples) -> Iterator[Feed]:
    for feed in [samples] if isinstance(samples, Mapping) or not isinstance(samples, Iterable) else samples:
        if not isinstance(feed, Mapping):
            raise Error(f"a sample is a dict of arrays by their inputs' names, not {type(feed).__name__}")
        yield feed


def _gathered(samples: Samples) -> list[Feed]:
    """The job reads each sample several times. Those of an iterator are copied, since it may fill one buffer again."""
    feeds: list[Feed] = []
    for feed in _feeds(samples):
        arrays = {name: numeric_array(name, given) for name, given in feed.items()}
        feeds.append(arrays if isinstance(samples, list | tuple) else copy.deepcopy(arrays))
    if not feeds:
        raise Error("calibration_data has no samples")
    return feeds


def _input_options(input_data: Samples | None, scratch: Scratch) -> Iterator[dict[str, Any]]:
    """For each sample, the options that make a job run on it."""
    if input_data is None or isinstance(input_data, str | os.PathLike):
        yield {"input_data": input_data}
        return
    feed = None
    for feed in _feeds(input_data):
        yield {"input_data_path": scratch.files_of(feed)}
    if feed is None:
        raise Error("input_data has no samples")


def _only_input_options(input_data: Samples | None, scratch: Scratch) -> dict[str, Any]:
    first, *rest = itertools.islice(_input_options(input_data, scratch), 2)
    if rest:
        note("only the first sample of input_data is used here; graphweld.verify runs them all")
    return first


def optimize(
    model: Model,
    output: FilePath | None = None,
    *,
    input_data: Samples | None = None,
    calibration_data: Samples | None = None,
    check_with: Literal["onnxruntime", "openvino"] | None = None,
    **options: Any,
) -> Result:
    """Optimizes a model, verifies and times the result, as `graphweld optimize` does.

    Args:
        model: A path, a serialized model or a ModelProto. It is not changed.
        output: Where to write the result. Without it, use `Result.model` or `Result.save`.
        input_data: Real inputs to verify and time on: a feed, which is a dict of arrays, or a folder.
        calibration_data: Samples for `precision`: any iterable of feeds, which is read once, or a folder.
        check_with: Also runs the original and the result in this runtime, and fills `report["runtime_check"]`.
        **options: The command's options, with underscores: `opset=23`, `precision="int8"`, `skip=["gelu"]`,
            `input_shape={"x": [1, 3]}`. `bench=False` is `--no-bench`, and None leaves an option out.

    Raises:
        Error: With the command's message. No file has then been changed, unless it is `check_with` that failed.
    """
    if check_with is not None:
        require_runtime(check_with)
    with Scratch() as scratch:
        source = scratch.path_of(model)
        target = scratch.new_path("result") if output is None else Path(output)
        options = _only_input_options(input_data, scratch) | options
        samples = []
        if isinstance(calibration_data, str | os.PathLike):
            options["calibration_data"] = calibration_data
        elif calibration_data is not None:
            samples = _gathered(calibration_data)
        job = options | {"output": target}
        ending = run_command("optimize", [source], job, scratch, has_report=True, samples=samples)
        if check_with is not None:
            sample = samples[-1] if samples else None
            add_runtime_check(ending.report, check_with, [source, path_word(target)], options, sample, scratch)
        if output is not None:
            return Result(target.absolute(), ending.report, ending.output, Scratch())
        return Result(target, ending.report, ending.output.rpartition("Wrote:")[0], scratch.keep_only(target))


def verify(expected: Model, actual: Model, *, input_data: Samples | None = None, **options: Any) -> Verdict:
    """Checks that two models compute the same, as `graphweld verify` does. Models that differ raise nothing.

    Args:
        expected: The model that is taken to be right: a path, a serialized model or a ModelProto.
        actual: The model to check.
        input_data: A feed, an iterable of feeds, or a folder. The verdict is on the first that fails, or the last.
        **options: The command's options, such as `rtol=1e-3` and `test_shape={"x": [2, 8]}`.
    """
    with Scratch() as scratch:
        paths = [scratch.path_of(expected, "expected"), scratch.path_of(actual, "actual")]
        for inputs in _input_options(input_data, scratch):
            report = run_command("verify", paths, inputs | options, scratch, has_report=True, is_check=True).report
            verdict = Verdict(report["verification"]["status"], report["verification"]["reason"], report)
            if not verdict:
                break
    return verdict


def inspect(model: Model, *, input_data: Samples | None = None, **options: Any) -> dict[str, Any]:
    """A model's interface, operators, weights, FLOPs and memory, as `graphweld inspect --json` gives them.

    Args:
        model: A path, a serialized model or a ModelProto.
        input_data: A feed or a folder, whose shapes the costs are counted at.
        **options: The command's options, such as `test_shape={"ids": [8, 512]}`.
    """
    with Scratch() as scratch:
        options = _only_input_options(input_data, scratch) | options
        return run_command("inspect", [scratch.path_of(model)], options, scratch, has_report=True).report
