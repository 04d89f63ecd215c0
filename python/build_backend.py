"""scikit-build-core, run with the toolchain of environment.yml, which is installed first if need be."""

import os
import subprocess
import sys
from pathlib import Path
from typing import Any

from scikit_build_core import build
from scikit_build_core.build import build_sdist, prepare_metadata_for_build_wheel

__all__ = ["build_sdist", "build_wheel", "prepare_metadata_for_build_wheel"]


def enter_toolchain() -> None:
    """Takes on the variables that scripts/environment.sh sets."""
    # The script may need pip, which the front end's isolation hides through PYTHONPATH.
    plain = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
    plain["PATH"] = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
    listing = subprocess.check_output(["bash", "-ec", ". scripts/environment.sh >&2; env -0"], env=plain)
    for entry in os.fsdecode(listing).split("\0")[:-1]:
        name, _, value = entry.partition("=")
        os.environ[name] = value
    os.environ.setdefault("CMAKE_BUILD_PARALLEL_LEVEL", str(len(os.sched_getaffinity(0))))


def build_wheel(
    wheel_directory: str, config_settings: dict[str, Any] | None = None, metadata_directory: str | None = None
) -> str:
    enter_toolchain()
    # With this record of where it was last installed, scikit-build-core would have each isolated build start afresh.
    Path("build", ".skbuild-info.json").unlink(missing_ok=True)
    return build.build_wheel(wheel_directory, config_settings, metadata_directory)
