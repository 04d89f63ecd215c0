"""Runs a model and its optimized form in the runtime that they are meant for."""

import functools
import importlib
import json
import math
import statistics
import time
import warnings
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from ._commands import run_command
from ._errors import CHECK_FAILED, Error, Note, note
from ._files import Feed, Scratch
from ._options import options_in_group
from ._session import InferenceSession

Runner = Callable[[Feed], Sequence[Any]]

_TIMING_SECONDS = 1.0
_LEAST_ROUNDS, _MOST_ROUNDS = 5, 200
# The relative error (L2) that rounding explains: in float32, and in the result of `precision` or a float16 output.
_ROUNDING, _NARROW_ROUNDING = 1e-3, 1e-2


def _open_in_onnxruntime(path: str, threads: int | None) -> Runner:
    import onnxruntime

    settings = onnxruntime.SessionOptions()
    settings.intra_op_num_threads = int(threads or 0)
    settings.log_severity_level = 4
    # The two models take turns, and the idle one's threads would spin on the other's cores.
    settings.add_session_config_entry("session.force_spinning_stop", "1")
    session = onnxruntime.InferenceSession(path, settings, providers=["CPUExecutionProvider"])
    return lambda feed: session.run(None, dict(feed))


def _open_in_openvino(path: str, threads: int | None) -> Runner:
    import openvino

    # Its default on newer CPUs is bfloat16, whose error would hide the result's own.
    settings = {"INFERENCE_PRECISION_HINT": "f32", "INFERENCE_NUM_THREADS": int(threads or 0)}
    compiled = openvino.Core().compile_model(path, "CPU", settings)
    read = {name for port in compiled.inputs for name in port.get_names()}  # It drops unused inputs.
    return lambda feed: compiled({name: feed[name] for name in feed if name in read}).to_tuple()


_RUNTIMES = {"onnxruntime": _open_in_onnxruntime, "openvino": _open_in_openvino}


def require_runtime(name: str) -> str:
    """Returns its version."""
    if name not in _RUNTIMES:
        raise Error(f"check_with is {' or '.join(map(repr, _RUNTIMES))}, not {name!r}")
    try:
        return str(importlib.import_module(name).__version__)
    except ImportError as error:
        raise Error(f"check_with needs {name}: {error}\nRun: pip install {name}") from None


def _relative_error(expected: Any, actual: Any) -> float:
    """The largest L2 error in any tensor, as a share of its norm. Infinite if they cannot be compared."""
    if isinstance(expected, list | tuple):
        return max(map(_relative_error, expected, actual), default=0.0) if len(expected) == len(actual) else math.inf
    if isinstance(expected, Mapping):  # ZipMap's class scores.
        return _relative_error(np.array(list(expected.values())), np.array([actual.get(key) for key in expected]))
    want, got = np.asarray(expected), np.asarray(actual)
    if want.shape != got.shape or want.dtype.kind in "OSU":
        return 0.0 if np.array_equal(want, got) else math.inf
    finite = np.isfinite(want := want.astype(np.float64))  # A rewrite may avoid an overflow.
    error, norm = np.linalg.norm(got.astype(np.float64)[finite] - want[finite]), np.linalg.norm(want[finite])
    return float(error / (norm or 1)) if np.isfinite(error) else math.inf


def _median_milliseconds(jobs: Sequence[Callable[[], object]], runs: int | None) -> list[float]:
    """The jobs take turns, so that a disturbance falls on all alike."""
    times: list[list[float]] = [[] for _ in jobs]
    deadline = time.perf_counter() + _TIMING_SECONDS
    for done in range(int(runs or _MOST_ROUNDS)):
        if not runs and done >= _LEAST_ROUNDS and time.perf_counter() > deadline:
            break
        for job, taken in zip(jobs, times, strict=True):
            start = time.perf_counter()
            job()
            taken.append(1000 * (time.perf_counter() - start))
    return [statistics.median(taken) for taken in times]


def _as_onnx(path: str, interface: Mapping[str, Any], scratch: Scratch) -> str:
    """The model as a file that runtimes read, with these changes to its interface and no others."""
    if not interface and path.endswith(".onnx"):
        return path
    options = {**interface, "output": scratch.new_path("model"), "level": 0, "verify": False, "bench": False}
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", Note)  # The job itself has given them.
        run_command("optimize", [path], options, scratch)
    return str(options["output"])


class _Check:
    """Fills a report's `runtime_check`, stage by stage. Each stage says what its failure would mean."""

    def __init__(self, runtime: str, paths: Sequence[str], options: Mapping[str, Any], is_quantized: bool) -> None:
        self._is_quantized = is_quantized
        self._open = functools.partial(_RUNTIMES[runtime], threads=options.get("threads"))
        self._original, self._result = paths
        self._options = options
        self.stage = ""
        self.fields: dict[str, Any] = {"runtime": runtime, "version": require_runtime(runtime), "loads": False}
        self.fields |= dict.fromkeys(["agrees", "relative_error", "original_ms", "optimized_ms", "speedup", "error"])

    def run(self, sample: Feed | None) -> None:
        self.stage = "the result does not load"
        result = self._open(self._result)
        self.fields["loads"] = True

        self.stage = "the original does not run, so nothing was compared"
        original = self._open(self._original)
        ours = InferenceSession(self._result, threads=1)
        feed, renamed_feed = self._feeds(ours, sample)
        expected = original(feed)

        self.stage = "the result does not run"
        self.fields["agrees"] = False
        error = _relative_error(expected, result(renamed_feed))
        self.fields["relative_error"] = error if math.isfinite(error) else None
        if error <= self._allowed_error(expected, lambda: ours.run(None, renamed_feed)):
            self.fields["agrees"] = True
        elif _relative_error(expected, original(feed)) > _ROUNDING:
            self.fields |= {"agrees": None, "error": "the original's outputs are random, so nothing was compared"}
        else:
            self.fields["error"] = f"the result's outputs differ from the original's by {error:.2g} of their norm"

        jobs = [lambda: original(feed), lambda: result(renamed_feed)]
        before, after = _median_milliseconds(jobs, self._options.get("runs"))
        self.fields |= {"original_ms": before, "optimized_ms": after, "speedup": before / after}

    def _feeds(self, result: InferenceSession, sample: Feed | None) -> tuple[Feed, Feed]:
        """For the original and for the result. The caller's inputs come first, then a sample for calibration."""
        original = InferenceSession(self._original, threads=1)
        settings = options_in_group("Test inputs", self._options)
        has_data = settings.get("input_data") or settings.get("input_data_path")
        values = original._sample(settings) if has_data or sample is None else sample
        names = [[argument.name for argument in session.get_inputs()] for session in (original, result)]
        feed = {name: np.asarray(values[name]) for name in names[0]}
        return feed, {new: feed[old] for old, new in zip(*names, strict=True)}

    def _allowed_error(self, expected: Sequence[Any], run_here: Callable[[], Sequence[Any]]) -> float:
        """Fewer bits cost accuracy in any runtime: this one may lose twice what graphweld's executor does."""
        is_half = any(getattr(output, "dtype", None) == np.float16 for output in expected)
        allowed = max(_NARROW_ROUNDING if is_half else _ROUNDING, float(self._options.get("rtol") or 0))
        if not self._is_quantized:
            return allowed
        return max(allowed, _NARROW_ROUNDING, 2 * _relative_error(expected, run_here()))


def add_runtime_check(
    report: dict[str, Any],
    runtime: str,
    paths: Sequence[str],
    options: Mapping[str, Any],
    sample: Feed | None,
    scratch: Scratch,
) -> None:
    """`paths` lead to the original and the result of the job that had these options. Warns unless they agree."""
    interface = options_in_group("The model's interface", options)
    interface.pop("rename", None)  # The options for test inputs use the old names.
    paths = [_as_onnx(paths[0], interface, scratch), _as_onnx(paths[1], {}, scratch)]
    check = _Check(runtime, paths, options, is_quantized=bool(report.get("precision")))
    fields = report["runtime_check"] = check.fields
    try:
        check.run(sample)
    except Exception as error:  # The runtimes' exceptions have no common base.
        fields["error"] = scratch.relabelled(f"{check.stage}: {' '.join(str(error).split())}")
    if options.get("report"):
        Path(options["report"]).write_text(json.dumps(report, indent=2) + "\n")
    if not fields["agrees"]:
        message = f"{runtime} {fields['version']}: {fields['error']}"
        if options.get("strict"):
            raise Error(message, CHECK_FAILED, report)
        note(message)
