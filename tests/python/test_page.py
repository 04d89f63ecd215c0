"""The examples of the README and docs/python.md run in their order, and print what the page says."""

import re
import subprocess
import sys


def test_the_examples(python, graphweld, root, tmp_path):
    graphweld("convert", root / "samples" / "transformer_layer.onnxtxt", "-o", "model.onnx")
    sizes = ["--layers=1", "--heads=2", "--key-heads=1", "--inner=16", "--words=16"]
    subprocess.run(
        [sys.executable, root / "scripts" / "make_decoder.py", tmp_path / "decoder.onnx", *sizes], check=True
    )
    page = (root / "docs" / "python.md").read_text()
    examples = re.findall(r"```python\n([^`]*)```\n\n```text\n([^`]*)```", page)
    assert len(examples) == page.count("```python") > 0
    assert python("".join(code for code, _ in examples)) == "".join(output for _, output in examples)


def test_the_readme(python, root, tmp_path):
    (tmp_path / "samples").symlink_to(root / "samples")
    (example,) = re.findall(r"```python\n([^`]*)```", (root / "README.md").read_text())
    assert "relative_error" in python(example)
    assert (tmp_path / "waves.onnx").stat().st_size < (root / "samples" / "waves" / "model.onnx").stat().st_size / 2
