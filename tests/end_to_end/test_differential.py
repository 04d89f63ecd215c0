"""A short run of scripts/differential.py."""

import re
import subprocess
import sys


def test_random_graphs_agree_with_onnx_runtime(root, binary):
    command = [
        sys.executable,
        root / "scripts" / "differential.py",
        binary.parent / "tests" / "random_graphs",
        "--count",
        "600",
    ]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    assert int(re.search(r"(\d+) compared", done.stdout)[1]) > 400
