"""Runs a command in this process, and turns what it prints into values, warnings and exceptions."""

import json
import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from . import _library
from ._errors import CHECK_FAILED, Error, note
from ._files import Feed, Scratch
from ._options import option_words
from ._values import Lender


@dataclass(frozen=True)
class Ending:
    output: str
    report: dict[str, Any]  # Empty if none was asked for.


def run_command(
    command: str,
    paths: Sequence[str],
    options: Mapping[str, Any],
    scratch: Scratch,
    *,
    has_report: bool = False,
    is_check: bool = False,
    samples: Sequence[Feed] = (),
) -> Ending:
    """With `is_check`, a failed check is an answer, which the report holds, and not an error."""
    if has_report:
        report_path = options.get("report") or scratch.new_path("report", ".json")
        if report_path == "-" or (os.path.exists(report_path) and not os.path.isfile(report_path)):
            raise Error(f"{report_path}: 'report' must name a file\nThe report is also returned as a dict.")
        options = {**options, "report": report_path}
    words = _library.words([command, *paths, *option_words(command, options)])
    lender = Lender()
    ending = _library.call(_library.command, words, lender.feeds(samples), len(samples)).document()
    status = ending["status"]
    report = {}
    if has_report and status <= CHECK_FAILED and os.path.exists(report_path):
        report = json.loads(scratch.relabelled(Path(report_path).read_text(encoding="utf-8")))
    if not (is_check and status == CHECK_FAILED):
        for text in ending["notes"]:
            note(scratch.relabelled(text))
        if status:
            raise Error(scratch.relabelled(ending["error"].rstrip("\n")), status, report or None)
    return Ending(scratch.relabelled(ending["output"]), report)
