"""The package under test is installed from the program's build directory, exactly as the wheel holds it."""

import importlib
import os
import subprocess
import sys

import onnx
import pytest


@pytest.fixture(scope="session")
def site(binary, tmp_path_factory):
    """The folder that holds the package. $GRAPHWELD_SITE names one in which it is installed already."""
    if folder := os.environ.get("GRAPHWELD_SITE"):
        return folder
    folder = tmp_path_factory.mktemp("site")
    command = ["cmake", "--install", binary.parent, "--component", "python", "--prefix", folder]
    subprocess.run(command, check=True, stdout=subprocess.DEVNULL)
    return str(folder)


@pytest.fixture(scope="session")
def package(site):
    sys.path.insert(0, site)
    return importlib.import_module("graphweld")


@pytest.fixture
def python(site, tmp_path):
    """Runs a script in an interpreter of its own, in the test's folder, and returns what it prints."""

    def run(script, *arguments):
        environment = os.environ | {"PYTHONPATH": site}
        command = [sys.executable, "-c", script, *map(str, arguments)]
        done = subprocess.run(command, env=environment, cwd=tmp_path, capture_output=True, text=True, timeout=300)
        assert done.returncode == 0, f"exit {done.returncode}:\n{done.stdout}{done.stderr}"
        return done.stdout

    return run


@pytest.fixture
def parse(write_model):
    """A ModelProto from a graph in ONNX text."""
    return lambda text, opset=18: onnx.load(write_model(text, "parsed.onnx", opset))


@pytest.fixture
def proto(layer):
    return onnx.load(layer)
