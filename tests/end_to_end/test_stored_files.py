"""Files as each format version wrote them must open for good. Add a folder for a new version; edit none."""

import shutil
from pathlib import Path

import pytest

FOLDERS = sorted((Path(__file__).parent.parent / "stored").iterdir())


@pytest.mark.parametrize("folder", FOLDERS, ids=lambda folder: folder.name)
def test_they_open(graphweld, folder, read_report, tmp_path):
    shutil.copytree(folder, tmp_path, dirs_exist_ok=True)
    graphweld("graph.json", "-o", "new.onnx", "--rules", "ratio.rules", "--no-bench")
    assert read_report("new.stats.json")["original_operations"] == 7
    graphweld("graph.json", "-o", "plain.onnx", "--config", "pipeline.json", "--no-bench")
    assert read_report("plain.stats.json")["applied_passes"] == ["constant_folding"]
    gate = graphweld("compare", "report.json", "plain.stats.json", "--thresholds", "thresholds.json", status=1)
    assert "regressed" in gate.stdout
    graphweld("merge", "summary.json", "-o", "merged.json")
    assert read_report("merged.json", "summary")["totals"]["done"] == 1
    graphweld("compare", "summary.json", "merged.json")
    graphweld("bench", "graph.json", "--tuning", "tuning.json", "--runs", 1)
