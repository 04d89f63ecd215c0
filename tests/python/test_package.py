"""The package beside others, and its command."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

USES = {
    "graphweld": "assert graphweld.optimize('layer.onnx', 'out.onnxjson', bench=False).report['verification']",
    "onnx": "onnx.checker.check_model('layer.onnx', full_check=True)",
    "onnxruntime": "onnxruntime.InferenceSession('layer.onnx')",
}


@pytest.mark.parametrize("order", [["graphweld", "onnx", "onnxruntime"], ["onnxruntime", "onnx", "graphweld"]])
def test_it_loads_beside_other_copies_of_its_libraries(python, layer, order):
    """Their symbols are made global, as PyTorch does with some of its own."""
    steps = [f"import {name}; {USES[name]}" for name in order]
    python("\n".join(["import os, sys; sys.setdlopenflags(os.RTLD_NOW | os.RTLD_GLOBAL)", *steps, *steps]))


def test_it_shares_no_library_and_no_symbol_but_those_of_glibc(site):
    folder = Path(site, "graphweld", "lib")
    loaded = subprocess.check_output(["ldd", folder / "libgraphweld.so"], text=True).splitlines()
    assert [
        line for line in loaded if not re.search(r"libgraphweld-.* => /|vdso|ld-linux|lib(c|m|dl|rt|pthread)\.", line)
    ] == []
    listing = subprocess.check_output(["nm", "-D", "--defined-only", *folder.iterdir()], text=True)
    symbols = re.findall(r"^\w+ [^A] (\S+)$", listing, re.MULTILINE)
    assert "graphweld_main" in symbols and [name for name in symbols if "graphweld" not in name] == []


def test_only_a_proto_needs_onnx(python, layer):
    python("""if True:
        import sys
        sys.modules.update(dict.fromkeys(["onnx", "google", "onnxruntime", "ml_dtypes"]))
        import graphweld
        result = graphweld.optimize(open("layer.onnx", "rb").read(), bench=False)
        result.save("out.onnx")
        assert graphweld.InferenceSession("out.onnx").run(None, {"x": [[1, 2]]})[0].shape == (1, 3)
        try:
            result.model
            sys.exit("no error")
        except graphweld.Error as error:
            assert "pip install onnx" in str(error)""")


def test_the_command(site, package, graphweld, layer, tmp_path):
    def run(*words):
        command = [sys.executable, "-X", "importtime", "-m", "graphweld", *words]
        return subprocess.run(
            command, env=os.environ | {"PYTHONPATH": site}, cwd=tmp_path, capture_output=True, text=True
        )

    version = run("--version")
    assert version.stdout == graphweld("--version").stdout and package.__version__ in version.stdout
    assert "numpy" not in version.stderr
    assert run("absent.onnx", "-o", "out.onnx").returncode == 3
    assert run("batch", layer, "-o", "results", "--no-bench").returncode == 0
    assert (tmp_path / "results" / "layer.onnx").exists()


def test_every_public_name_is_there_and_documented(package):
    assert [name for name in package.__all__ if not getattr(package, name).__doc__] == []
    assert (Path(package.__file__).parent / "py.typed").exists()
