"""Batches: isolation, the cache, shards, and the gate over summaries."""

import fcntl
import os
import shutil
import signal
import socket
import subprocess
import sys
import time
from pathlib import Path
from xml.etree import ElementTree

import onnx
import pytest
from distributed import LocalCluster

# Several teraflops for each run, in little memory.
PRODUCTS = " ".join(f"t{i + 1} = MatMul(t{i}, t0)" for i in range(300))
SLOW = f"g (float[2000,2000] t0) => (float[2000,2000] t300) {{ {PRODUCTS} }}"
NAMES = ["a.onnx", "sub/b.onnx", "sub/c.onnx"]


@pytest.fixture
def models(write_model, tmp_path):
    for name, op in zip(NAMES, ("Relu", "Tanh", "Exp"), strict=True):
        write_model(f"g (float[n] x) => (float[n] y) {{ a = Identity(x) y = {op}(a) }}", f"models/{name}")
    (tmp_path / "models" / "config.json").write_text('{"hidden_size": 4}')
    return tmp_path / "models"


@pytest.fixture
def batch(graphweld, models, read_report):
    """Runs a batch and gives its entries by model."""

    def run(*flags, source="models", output="out", status=0):
        graphweld("batch", source, "--output-dir", output, "--runs", 2, *flags, status=status)
        return {entry["model"]: entry for entry in read_report(f"{output}/summary.json", "summary")["models"]}

    return run


def cached(entries):
    return [name for name, entry in entries.items() if entry["cached"]]


def wait_for(condition):
    deadline = time.monotonic() + 60
    while not (found := condition()):
        assert time.monotonic() < deadline
        time.sleep(0.02)
    return found


def children(pid):
    lists = Path(f"/proc/{pid}/task").glob("*/children")
    return [int(child) for each in lists for child in each.read_text().split()]


def test_a_corrupt_file_is_recorded_and_the_rest_go_on(batch, models, read_report, tmp_path):
    (models / "broken.onnx").write_bytes(b"")
    entries = batch("--jobs", 2, status=1)
    assert (entries["broken.onnx"]["exit_status"], "empty" in entries.pop("broken.onnx")["error"]) == (3, True)
    assert list(entries) == NAMES
    for name, entry in entries.items():
        assert len(onnx.load(tmp_path / "out" / name).graph.node) == 1
        assert read_report(f"out/{entry['report_file']}")["verification"]["status"] == "passed"


def test_the_cache_follows_content_and_options(batch, models, root, tmp_path):
    assert cached(batch()) == []
    assert cached(batch("--jobs", 3)) == NAMES
    shutil.copy(models / "sub" / "c.onnx", models / "a.onnx")
    assert cached(batch()) == NAMES[1:]
    assert cached(batch("-O1")) == cached(batch("--no-cache")) == []
    shutil.copy(root / "samples" / "pipeline.json", tmp_path)
    batch("--config", "pipeline.json")
    with (tmp_path / "pipeline.json").open("a") as file:
        file.write("\n")
    assert cached(batch("--config", "pipeline.json")) == []


def test_a_shared_cache_restores_results_and_survives_damage(batch, read_report, tmp_path):
    batch("--cache", "cache")
    assert cached(batch("--cache", "cache", output="other")) == NAMES
    assert (tmp_path / "other" / "a.onnx").read_bytes() == (tmp_path / "out" / "a.onnx").read_bytes()
    assert read_report("other/a.stats.json")["optimized_graph"] == "other/a.onnx"
    for blob in (tmp_path / "cache").iterdir():
        if not blob.suffix:
            blob.write_bytes(b"damaged")
    assert cached(batch("--cache", "cache", output="third")) == []


def test_weights_in_a_data_file_are_part_of_the_key(batch, tmp_path):
    def save(value):
        graph = onnx.parser.parse_graph("g (float[512] x) => (float[512] y) { y = Mul(x, w) }")
        graph.initializer.append(onnx.helper.make_tensor("w", 1, [512], bytes([value]) * 2048, raw=True))
        (tmp_path / "big" / "w.bin").unlink(missing_ok=True)
        model = onnx.helper.make_model(graph, opset_imports=[onnx.helper.make_opsetid("", 18)])
        onnx.save(model, tmp_path / "big" / "m.onnx", save_as_external_data=True, location="w.bin")

    (tmp_path / "big").mkdir()
    save(60)
    batch("--cache", "cache", source="big")
    assert cached(batch("--cache", "cache", source="big", output="other")) == ["m.onnx"]
    assert onnx.load(tmp_path / "other" / "m.onnx").graph.initializer[0].raw_data[0] == 60
    save(61)
    assert cached(batch("--cache", "cache", source="big")) == []


def test_limits_end_one_model(batch, write_model):
    write_model(SLOW, "models/slow.onnx")
    write_model("g (float[8000,8000] x) => (float[8000,8000] y) { y = Exp(x) }", "models/huge.onnx")
    entries = batch("--timeout", 3, "--memory-limit", "200MiB", "--memory-budget", "64GiB", "-j", 2, status=1)
    assert entries["slow.onnx"]["status"] == "timed out"
    assert "memory" in entries["huge.onnx"]["report"]["verification"]["reason"]
    assert {entries[name]["status"] for name in NAMES} == {"done"}


def test_a_crash_is_recorded(binary, models, write_model, read_report, tmp_path):
    write_model(SLOW, "models/0.onnx")
    process = subprocess.Popen([binary, "batch", models, "-o", tmp_path / "out", "--no-bench"])
    os.kill(wait_for(lambda: children(process.pid))[0], signal.SIGABRT)
    assert process.wait(60) == 1
    statuses = [entry["status"] for entry in read_report("out/summary.json", "summary")["models"]]
    assert statuses == ["crashed", "done", "done", "done"]


def test_a_killed_batch_leaves_no_process_and_resumes(batch, binary, models, write_model, tmp_path):
    slow = write_model(SLOW, "models/z.onnx")
    process = subprocess.Popen([binary, "batch", models, "-o", tmp_path / "out", "--runs", "2"])
    wait_for(lambda: len(list((tmp_path / "out").rglob("*.entry"))) == 3)
    process.kill()
    process.wait()
    slow.unlink()
    with (tmp_path / "out" / ".graphweld" / f"{socket.gethostname()}.lock").open() as file:
        fcntl.flock(file, fcntl.LOCK_EX)  # A child that lived on would hold it.
    assert cached(batch()) == NAMES


def test_timing_waits_for_other_work_and_the_wait_is_not_counted(binary, models, tmp_path):
    (tmp_path / "out" / ".graphweld").mkdir(parents=True)
    with (tmp_path / "out" / ".graphweld" / f"{socket.gethostname()}.lock").open("w") as other_work:
        fcntl.flock(other_work, fcntl.LOCK_SH)
        words = [binary, "batch", models / "a.onnx", "-o", tmp_path / "out", "--runs", "2", "--timeout", "2"]
        assert subprocess.run([*words, "--no-bench"], timeout=60).returncode == 0
        process = subprocess.Popen(words)
        with pytest.raises(subprocess.TimeoutExpired):
            process.wait(2.5)
    assert process.wait(60) == 0


def test_a_list_as_an_editor_saves_it(batch, tmp_path):
    (tmp_path / "list.txt").write_bytes(
        b"\xef\xbb\xbfmodels/a.onnx \r\n\r\n# a comment\r\nmodels/sub\r\nmodels/gone.onnx"
    )
    entries = batch(source="list.txt", status=1)
    assert entries.pop("gone.onnx")["status"] == "failed" and list(entries) == NAMES


def test_inputs_are_never_outputs(batch, graphweld):
    graphweld("batch", "models", "--output-dir", "models", status=2)
    batch(output="models/out")
    assert list(batch(output="models/out")) == NAMES


def test_shards_cover_the_models_once_and_merge(batch, graphweld, read_report):
    parts = [list(batch("--shard", f"{k}/2", output=f"part{k}")) for k in (1, 2)]
    assert sorted(parts[0] + parts[1]) == NAMES
    graphweld("merge", "part1/summary.json", "part2/summary.json", "-o", "all.json")
    assert [entry["model"] for entry in read_report("all.json", "summary")["models"]] == NAMES
    graphweld("merge", "part1/summary.json", "-o", "some.json", status=1)
    graphweld("merge", "part1/summary.json", "part1/summary.json", "-o", "twice.json", status=3)
    assert list(batch("--shard", "2/2", output="part1")) == NAMES
    graphweld("compare", "some.json", "all.json")
    assert "missing" in graphweld("compare", "all.json", "some.json", status=1).stdout
    graphweld("compare", "all.json", "part1/a.stats.json", status=3)


@pytest.mark.parametrize("damage", ["figure", "swapped", "link"])
def test_a_damaged_entry_is_made_again(batch, tmp_path, damage):
    batch("--cache", "cache", "--no-bench")
    entries = list((tmp_path / "cache").glob("*.entry"))
    texts = [entry.read_text() for entry in entries]
    (tmp_path / "precious").write_text("mine")
    for index, entry in enumerate(entries):
        entry.unlink()
        if damage == "link":
            entry.symlink_to("../precious")
        else:
            edited = texts[index].replace('optimized_operations\\": ', 'optimized_operations\\": 9')
            entry.write_text(edited if damage == "figure" else texts[index - 1])
    again = batch("--cache", "cache", "--no-bench")
    assert cached(again) == [] and again["a.onnx"]["report"]["optimized_operations"] == 1
    assert cached(batch("--cache", "cache", "--no-bench")) == NAMES and (tmp_path / "precious").read_text() == "mine"


def test_a_restored_result_keeps_its_name_and_spares_other_data(batch, write_model, tmp_path):
    name = "mod\udce8le.onnx"
    weights = ", ".join(["2"] * 256)
    write_model(f"g (float[256] x) => (float[256] y) <float[256] w = {{{weights}}}> {{ y = Mul(x, w) }}", f"big/{name}")
    flags = ("--cache", "cache", "--external-data", "--no-bench")
    batch(*flags, source="big")
    (data,) = (tmp_path / "out").glob("*.data")
    (tmp_path / "other").mkdir()
    (tmp_path / "other" / data.name).write_text("mine")
    assert len(cached(batch(*flags, source="big", output="other"))) == 1
    assert (tmp_path / "other" / data.name).read_text() == "mine"
    restored = onnx.load((tmp_path / "other" / name).rename(tmp_path / "other" / "plain.onnx"))
    assert set(onnx.numpy_helper.to_array(restored.graph.initializer[0])) == {2}


def test_whatever_is_skipped_is_named(graphweld, models, write_model, read_report, root):
    write_model("g (float[n] x) => (float[n] y) { y = Sin(x) }", "elsewhere/d.onnx")
    for link, target in {"linked": "../elsewhere", "again": "sub", "up": "..", "lost": "nowhere"}.items():
        (models / link).symlink_to(target)
    (models / "wide.json").write_text((root / "samples" / "classifier.json").read_text(), encoding="utf-16")
    (models / "a.onnx_data_1").write_bytes(b"\x08" * 64)
    (models / "config.pbtxt").write_text('platform: "onnxruntime_onnx"')
    shutil.copy(models / "a.onnx", models / ".old.onnx")
    os.mkfifo(models / "pipe.onnx")
    done = graphweld("batch", models, "-o", "out", "--no-bench", status=1)
    summary = read_report("out/summary.json", "summary")
    errors = {entry["model"]: entry["error"] for entry in summary["models"]}
    assert "UTF-16" in errors.pop("wide.json") and errors == dict.fromkeys([*NAMES, "linked/d.onnx"])
    doubtful, plain = (
        [".old.onnx", "again", "lost", "pipe.onnx", "up"],
        ["a.onnx_data_1", "config.json", "config.pbtxt"],
    )
    assert [file["path"] for file in summary["skipped"]] == sorted(doubtful + plain)
    assert all(f"skipped {name}:" in done.stderr for name in doubtful) and all(name in done.stdout for name in plain)


def test_a_model_with_the_summarys_name_fails_alone(batch, models, root):
    shutil.copy(root / "samples" / "classifier.json", models / "summary.json")
    entries = batch("--no-bench", status=1)
    assert "Rename" in entries.pop("summary.json")["error"] and list(entries) == NAMES


def test_options_from_a_pipe_reach_every_model(graphweld, models, read_report):
    graphweld("batch", models, "-o", "out", "--config", "/dev/stdin", "--no-bench", stdin=None, input='{"level": 0}')
    reports = [entry["report"] for entry in read_report("out/summary.json", "summary")["models"]]
    assert [report["optimized_operations"] for report in reports] == [2, 2, 2]


@pytest.mark.parametrize("change", ["touched", "content", "added", "options"])
def test_a_stale_shard_does_not_pass_the_gate(batch, graphweld, models, tmp_path, change):
    for shard in ("1/2", "2/2"):
        batch("--shard", shard, "--no-bench")
    shutil.copy(tmp_path / "out" / "summary.json", tmp_path / "base.json")
    shutil.copy(tmp_path / "out" / "summary-2-of-2.json", tmp_path / "second.json")
    second = models / "sub" / "b.onnx"
    content = (models / "a.onnx" if change == "content" else second).read_bytes()
    (models / "z.onnx" if change == "added" else second).write_bytes(content)
    entries = batch("--shard", "1/2", "--no-bench", *(["-O1"] if change == "options" else []))
    current = change == "touched"
    assert ("sub/b.onnx" in entries) == (tmp_path / "out" / "summary-2-of-2.json").exists() == current
    graphweld("compare", "base.json", "out/summary.json", status=0 if current else 1)
    if change == "options":
        graphweld("merge", "out/summary-1-of-2.json", "second.json", "-o", "all.json", status=3)


def test_a_missing_shard_fails_the_gate_even_if_its_models_are_new(batch, graphweld):
    batch("--no-bench", source="models/a.onnx", output="base")
    batch("--no-bench", "--shard", "1/3")
    assert "1 of 3" in graphweld("compare", "base/summary.json", "out/summary.json", status=1).stdout


def test_a_killed_batch_leaves_no_stale_summary(batch, binary, models, write_model, tmp_path):
    batch("--no-bench")
    write_model(SLOW, "models/a.onnx")
    process = subprocess.Popen([binary, "batch", models, "-o", tmp_path / "out", "--runs", "2", "--no-bench"])
    wait_for(lambda: children(process.pid))
    process.kill()
    process.wait()
    assert not (tmp_path / "out" / "summary.json").exists()


def test_odd_characters_reach_neither_the_terminal_nor_xml(graphweld, models, tmp_path):
    odd = "\uffff\x9b\u202e\udc9b"
    shutil.copy(models / "a.onnx", models / f"é{odd}.onnx")
    table = graphweld("batch", models, "-o", "out", "--no-bench").stdout
    assert "é???\ufffd.onnx" in table
    graphweld("compare", "out/summary.json", "out/summary.json", "--junit", "gate.xml")
    assert "é???\ufffd.onnx" in {case.get("classname") for case in ElementTree.parse(tmp_path / "gate.xml").iter()}


def test_the_ci_recipe(binary, models, root, write_model, tmp_path):
    def gate():
        path = {**os.environ, "PATH": f"{binary.parent}:{os.environ['PATH']}"}
        return subprocess.run([root / "samples" / "ci_gate.sh", "models", "base.json", "out"], cwd=tmp_path, env=path)

    assert gate().returncode == 0
    shutil.copy(tmp_path / "out" / "summary.json", tmp_path / "base.json")
    assert gate().returncode == 0
    write_model("g (float[n] x) => (float[n] y) { a = Sin(x) y = Relu(a) }", "models/a.onnx")
    assert gate().returncode == 1
    assert "**regressed**" in (tmp_path / "out" / "gate.md").read_text()


def test_a_dask_worker_dies_midway(binary, models, root, read_report, tmp_path):
    (tmp_path / "out" / ".graphweld").mkdir(parents=True)
    settings = {"n_workers": 2, "threads_per_worker": 1, "host": "127.0.0.1", "dashboard_address": None}
    with LocalCluster(**settings, local_directory=str(tmp_path / "dask")) as cluster:
        # Holding the lock keeps the shards in progress until one's worker is dead.
        with (tmp_path / "out" / ".graphweld" / f"{socket.gethostname()}.lock").open("w") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            driver = [sys.executable, root / "scripts" / "dask_batch.py", "--scheduler", cluster.scheduler_address]
            words = ["--graphweld", binary, "--shards", "3", models, tmp_path / "out", "--", "--no-bench"]
            process = subprocess.Popen(driver + words)
            worker = cluster.workers[0].pid
            for pid in [worker, *wait_for(lambda: children(worker))]:
                os.kill(pid, signal.SIGKILL)
        assert process.wait(120) == 0
    summary = read_report("out/summary.json", "summary")
    assert (summary["shards"], summary["totals"]["done"]) == ([1, 2, 3], 3)
