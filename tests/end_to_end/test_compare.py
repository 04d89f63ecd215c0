"""The CI gate."""

import copy
import json
from xml.etree import ElementTree

import pytest


@pytest.fixture
def gate(graphweld, layer, read_report, tmp_path):
    """Compares a real report with a copy that `change` has edited."""
    graphweld(layer, "-o", "base.onnx", "--runs", 6)
    base = read_report("base.stats.json")
    set_latency(base, 10, 9, 11)
    (tmp_path / "base.json").write_text(json.dumps(base))

    def run(change, *flags, status):
        new = copy.deepcopy(base)
        change(new)
        (tmp_path / "new.json").write_text(json.dumps(new, sort_keys=True))
        return graphweld("compare", "base.json", "new.json", *flags, status=status)

    return run


def set_latency(report, median, low, high, **others):
    report["variants"][2]["performance_profile"].update(median_ms=median, median_ms_interval=[low, high], **others)


def grow(field, amount=1):
    def change(report):
        holder = report if field in report else report["compilation"]
        holder[field] += amount

    return change


@pytest.mark.parametrize(
    ("field", "metric"),
    [
        ("optimized_operations", "operations"),
        ("optimized_flops", "flops"),
        ("optimized_peak_activation_bytes", "activation_bytes"),
        ("estimated_memory_bytes", "planned_bytes"),
        ("optimized_file_bytes", "file_bytes"),
    ],
)
def test_a_counted_figure_may_not_grow(gate, field, metric):
    assert "regressed" in next(row for row in gate(grow(field), status=1).stdout.splitlines() if metric in row)
    gate(grow(field, -1), status=0)
    gate(grow(field), "--threshold", f"{metric}=1", status=0)
    gate(grow(field, 2), "--threshold", f"{metric}=1", status=1)
    gate(grow(field, 999), "--threshold", f"{metric}=off", status=0)


def test_thresholds_from_a_file_yield_to_flags(gate, root, read_report, tmp_path):
    read_report(root / "samples" / "thresholds.json", "thresholds")
    limits = {"format_version": 1, "thresholds": {"operations": "50%"}}
    (tmp_path / "t.json").write_bytes(b"\xef\xbb\xbf" + json.dumps(limits, indent=1).replace("\n", "\r\n").encode())
    gate(grow("optimized_operations"), "--thresholds", "t.json", status=0)
    gate(grow("optimized_operations"), "--thresholds", "t.json", "--threshold", "operations=49%", status=1)
    (tmp_path / "t.json").write_text(json.dumps(limits).replace("operations", "operatons"))
    assert "thresholds.operatons" in gate(grow("optimized_flops"), "--thresholds", "t.json", status=3).stderr


def test_verification_may_not_get_worse(gate):
    gate(lambda report: report["verification"].update(status="unverified"), status=1)
    gate(lambda report: report["verification"].update(status="skipped"), "--threshold", "verification=off", status=0)
    gate(lambda report: report["failed_optimizations"].append({}), status=1)


def test_latency_counts_when_asked_beyond_noise_on_like_hardware(gate):
    gate(lambda report: set_latency(report, 20, 19, 21), status=0)
    gate(lambda report: set_latency(report, 20, 19, 21), "--latency", status=1)
    assert "noise" in gate(lambda report: set_latency(report, 20, 10, 30), "--latency", status=0).stdout
    gate(lambda report: set_latency(report, 12, 11.5, 13), "--latency", status=0)
    gate(lambda report: set_latency(report, 12, 11.5, 13), "--threshold", "latency=10%", status=1)
    elsewhere = {"cpu": "another", "cores": 1}
    done = gate(lambda report: set_latency(report, 20, 19, 21, hardware=elsewhere), "--latency", status=0)
    assert "other hardware" in done.stdout


def test_figures_at_other_shapes_are_not_compared(gate):
    done = gate(lambda report: report.update(test_shapes={"x": [8, 2]}, optimized_flops=1e9), status=0)
    assert "other test shapes" in done.stdout


def test_each_form_tells_the_regression_and_keeps_names_as_text(gate, tmp_path):
    name = '<b>&"|`x`\n# h'
    flags = ("--junit", "g.xml", "--markdown", "g.md", "--format", "json")
    done = gate(lambda report: report.update(original_graph=name, optimized_operations=7), *flags, status=1)
    verdict = json.loads(done.stdout)
    assert (verdict["passed"], verdict["comparisons"][0]["findings"][0]["new"]) == (False, 7)
    (failed,) = ElementTree.parse(tmp_path / "g.xml").findall(".//testcase[failure]")
    assert failed.attrib == {"classname": name.replace("\n", " "), "name": "operations"}
    assert '| `` <b>&"\\|`x` # h `` | operations | `2` | `7` | **regressed** |' in (tmp_path / "g.md").read_text()


def test_other_files_are_refused(gate, graphweld, root):
    assert "newer" in gate(lambda report: report.update(schema_version=2), status=3).stderr
    assert "optimized_flops" in gate(lambda report: report.update(optimized_flops="many"), status=3).stderr
    assert "neither" in graphweld("compare", "base.json", root / "samples" / "pipeline.json", status=3).stderr


def test_numbers_count_by_value(gate):
    def change(report):
        report["test_shapes"] = {name: [float(size) for size in sizes] for name, sizes in report["test_shapes"].items()}
        report["optimized_flops"] += 1

    gate(change, status=1)
