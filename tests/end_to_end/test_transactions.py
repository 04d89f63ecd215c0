"""All of a job's files or none: refusals, links, pipes, races, and inputs that change."""

import fcntl
import json
import os
import resource
import shutil
import subprocess
import time
from pathlib import Path

import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper, numpy_helper

QUICK = ("--no-verify", "--no-bench")
needs_strace = pytest.mark.skipif(not shutil.which("strace"), reason="strace makes the calls fail")


def save(path, fill, location=None):
    """y = x @ w, with every weight equal to `fill`, in a data file."""
    weight = numpy_helper.from_array(np.full((64, 64), fill, np.float32), "w")
    x, y = (helper.make_tensor_value_info(name, TensorProto.FLOAT, [1, 64]) for name in "xy")
    graph = helper.make_graph([helper.make_node("MatMul", ["x", "w"], ["y"])], "g", [x], [y], [weight])
    model = helper.make_model(graph, ir_version=8, opset_imports=[helper.make_opsetid("", 18)], doc_string=str(fill))
    path.parent.mkdir(parents=True, exist_ok=True)
    location = location or f"{path.name}.data"
    (path.parent / location).write_bytes(weight.raw_data)
    onnx.external_data_helper.set_external_data(model.graph.initializer[0], location, 0, len(weight.raw_data))
    model.graph.initializer[0].ClearField("raw_data")
    path.write_bytes(model.SerializeToString())
    return path


def fill_of(path):
    """Also checks that the model's file and its data belong together."""
    model = onnx.load(path)
    assert np.unique(numpy_helper.to_array(model.graph.initializer[0])).tolist() == [float(model.doc_string)]
    return float(model.doc_string)


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def wait_until(condition):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.01)


def waits_for_lock(process):
    return any("->" in line and f" {process.pid} " in line for line in Path("/proc/locks").read_text().splitlines())


@pytest.mark.parametrize(
    ("command", "status"),
    [
        ("m.onnx -o o.onnx --report m.onnx.data", 4),
        ("m.onnx -o o.onnx --html other.onnx.data", 4),
        ("m.onnx -o other.onnx.data", 4),
        ("m.onnx -o o.onnx --report o.onnx", 2),
        ("m.onnx -o o.onnx --html o.stats.json", 2),
        ("m.onnx -o o.onnx --report link", 2),
        ("m.onnx -o o.onnx --config p.json --report p.json", 2),
        ("m.onnx -o data/x.npy --input-data data", 2),
        ("verify m.onnx other.onnx --report other.onnx", 2),
        ("analyze m.onnx --report m.onnx", 2),
        ("inspect m.onnx --report m.onnx", 2),
        ("bench m.onnx --trace m.onnx", 2),
        ("bench m.onnx --trace t.json --report t.json", 2),
        ("tune m.onnx --report m.onnx", 2),
        ("compare other.stats.json other.stats.json --junit j.xml --markdown other.stats.json", 2),
        ("compare other.stats.json other.stats.json --junit j.xml --markdown absent/m.md", 4),
        ("m.onnx -o o.onnx --no-bench --report /dev/full", 4),
    ],
)
def test_a_refusal_changes_no_file(graphweld, tmp_path, command, status):
    graphweld(save(tmp_path / "m.onnx", 1), "-o", "other.onnx", *QUICK)
    (tmp_path / "link").symlink_to("m.onnx")
    (tmp_path / "p.json").write_text("{}")
    (tmp_path / "data").mkdir()
    np.save(tmp_path / "data" / "x.npy", np.ones((1, 64), np.float32))
    before = contents(tmp_path)
    graphweld(*command.split(), status=status)
    assert contents(tmp_path) == before


def test_data_that_is_not_the_replaced_models_alone_stays(graphweld, tmp_path):
    out, source = save(tmp_path / "o.onnx", 1), save(tmp_path / "in.onnx", 2)
    shutil.copy(out, tmp_path / "backup.onnx")
    graphweld(source, "-o", out, *QUICK)
    assert (fill_of(tmp_path / "backup.onnx"), fill_of(out)) == (1, 2)
    (tmp_path / "backup.onnx").rename(tmp_path / "backup.saved")
    graphweld(out, "-o", out, *QUICK)
    assert (fill_of(tmp_path / "backup.saved"), fill_of(out)) == (1, 2)
    assert sorted(path.name for path in tmp_path.glob("o.*.data")) == ["o.onnx.1.data", "o.onnx.data"]


def test_the_data_file_yields_its_name_to_the_report(graphweld, read_report, tmp_path):
    graphweld(save(tmp_path / "m.onnx", 1), "-o", "o.onnx", "--report", "o.onnx.data", *QUICK)
    assert fill_of(tmp_path / "o.onnx") == 1 and read_report("o.onnx.data")


@pytest.mark.parametrize("name", ["net..v2.onnx", "a...onnx", "mod\udce8le.onnx"])
def test_the_data_file_has_a_name_that_onnx_accepts(graphweld, tmp_path, name):
    graphweld("convert", save(tmp_path / "m.onnx", 1), "-o", name)
    assert fill_of((tmp_path / name).rename(tmp_path / "plain.onnx")) == 1


def test_a_report_that_does_not_fit_keeps_the_earlier_model(graphweld, layer, tmp_path):
    (tmp_path / "o.onnx").write_text("earlier")
    before = contents(tmp_path)

    def limit_file_size():
        resource.setrlimit(resource.RLIMIT_FSIZE, (1000, 1000))

    assert "o.stats.json" in graphweld(layer, "-o", "o.onnx", *QUICK, status=4, preexec_fn=limit_file_size).stderr
    assert contents(tmp_path) == before


@needs_strace
@pytest.mark.parametrize("fault", ["error=EIO", "signal=KILL"])
def test_a_fault_at_any_rename_mixes_no_two_jobs(binary, graphweld, tmp_path, fault):
    flags = ("--html", "out/o.html", "-o", "out/o.onnx", *QUICK)
    (tmp_path / "out").mkdir()
    graphweld(save(tmp_path / "1.onnx", 1).name, *flags)
    save(tmp_path / "2.onnx", 2)
    shutil.copytree(tmp_path / "out", tmp_path / "saved")
    before = contents(tmp_path / "out")
    for step in range(1, 30):
        command = ["strace", "-o", os.devnull, "-e", f"inject=/^rename:{fault}:when={step}", binary, "2.onnx", *flags]
        status = subprocess.run(command, cwd=tmp_path, capture_output=True).returncode
        if status == 0:
            break
        if fault.startswith("error"):
            assert status == 4 and contents(tmp_path / "out") == before
        left = shutil.copytree(tmp_path / "out", tmp_path / str(step))
        fill = fill_of(left / "o.onnx")
        if (left / "o.stats.json").exists():
            assert json.loads((left / "o.stats.json").read_text())["original_graph"] == f"{fill:.0f}.onnx"
        shutil.rmtree(tmp_path / "out")
        shutil.copytree(tmp_path / "saved", tmp_path / "out")
    assert step > 5 and fill_of(tmp_path / "out" / "o.onnx") == 2 and contents(tmp_path / "out").keys() == before.keys()


@needs_strace
def test_a_file_system_without_hard_links(binary, tmp_path):
    save(tmp_path / "o.onnx", 1)
    command = ["strace", "-o", os.devnull, "-e", "inject=?link:error=EPERM", binary, "convert", "in.onnx", "-o"]
    save(tmp_path / "in.onnx", 2)
    subprocess.run([*command, "o.onnx"], cwd=tmp_path, check=True)
    assert fill_of(tmp_path / "o.onnx") == 2 and not list(tmp_path.glob(".*"))


def test_racing_jobs_leave_the_files_of_one(binary, read_report, tmp_path):
    (tmp_path / "out").mkdir()
    with (tmp_path / "out" / ".graphweld-commit.lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        sources = [save(tmp_path / f"{fill}.onnx", fill).name for fill in range(4)]
        jobs = [subprocess.Popen([binary, name, "-o", "out/o.onnx", "-q", *QUICK], cwd=tmp_path) for name in sources]
        wait_until(lambda: all(map(waits_for_lock, jobs)))
    assert [job.wait(60) for job in jobs] == [0] * 4
    assert read_report("out/o.stats.json")["original_graph"] == f"{fill_of(tmp_path / 'out' / 'o.onnx'):.0f}.onnx"
    assert sorted(os.listdir(tmp_path / "out")) == ["o.onnx", "o.onnx.data", "o.stats.json"]


@pytest.mark.parametrize("change", ["rewritten", "cut", "replaced"])
def test_an_input_that_changes_is_an_error(binary, tmp_path, change):
    """`verify` waits for its second model, a pipe, when it has opened the first and not yet read its weights."""
    data = tmp_path / "weights.bin"
    inline = onnx.load(save(tmp_path / "other.onnx", 2)).SerializeToString()
    save(tmp_path / "m.onnx", 1, data.name)
    os.mkfifo(tmp_path / "pipe")
    words = [binary, "verify", "m.onnx", "pipe", "--report", "r.json"]
    job = subprocess.Popen(words, cwd=tmp_path, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True)
    with (tmp_path / "pipe").open("wb") as pipe:
        if change == "replaced":
            data.unlink()
        data.write_bytes(b"" if change == "cut" else (tmp_path / "other.onnx.data").read_bytes())
        pipe.write(inline)
    output, error = job.communicate(timeout=60)
    assert (job.returncode, output) == (3, "") and "weights.bin: the file changed" in error
    assert not (tmp_path / "r.json").exists()


def test_links_are_written_through(graphweld, read_report, tmp_path):
    save(tmp_path / "store" / "v1.onnx", 1)
    (tmp_path / "latest.onnx").symlink_to("store/v1.onnx")
    (tmp_path / "latest.stats.json").symlink_to("store/not_yet.json")
    graphweld(save(tmp_path / "m.onnx", 2), "-o", "latest.onnx", *QUICK)
    assert (tmp_path / "latest.onnx").is_symlink() and fill_of(tmp_path / "store" / "v1.onnx") == 2
    assert read_report("store/not_yet.json")["optimized_graph"] == "latest.onnx"
    graphweld("verify", "m.onnx", "latest.onnx")


def test_a_redirected_descriptor_is_appended_to(binary, layer, tmp_path):
    (tmp_path / "stdout").symlink_to("/proc/self/fd/1")
    (tmp_path / "log").write_text("earlier\n")
    with (tmp_path / "log").open("a") as log:
        subprocess.run([binary, layer, "-o", "o.onnx", "--report", "stdout", *QUICK], cwd=tmp_path, stdout=log)
    first, rest = (tmp_path / "log").read_text().split("\n", 1)
    assert (first, json.loads(rest)["optimized_graph"]) == ("earlier", "o.onnx") and (tmp_path / "stdout").is_symlink()


def test_a_closed_stdout_does_not_become_the_model(graphweld, layer, tmp_path):
    graphweld(layer, "-o", "o.onnx", "--report", "-", *QUICK, status=4, preexec_fn=lambda: os.close(1))
    assert not (tmp_path / "o.onnx").exists()


def test_a_model_passes_from_pipe_to_pipe(binary, graphweld, layer, tmp_path):
    (tmp_path / "stdout").symlink_to("/proc/self/fd/1")

    def piped(*words):
        return subprocess.run([binary, *words], cwd=tmp_path, input=layer.read_bytes(), capture_output=True).stdout

    graphweld(layer, "-o", "o.onnx", *QUICK)
    assert piped("/dev/stdin", "-o", "stdout", *QUICK) == (tmp_path / "o.onnx").read_bytes()
    assert not (tmp_path / "stdout.stats.json").exists()
    assert json.loads(piped("inspect", "/dev/stdin", "--json"))["file_bytes"] == layer.stat().st_size


def test_more_outputs_than_descriptors(graphweld, write_model, tmp_path):
    outputs = ", ".join(f"float y{i}" for i in range(200))
    nodes = " ".join(f"y{i} = Constant<value = float {{{i}}}>()" for i in range(200))

    def limit_descriptors():
        resource.setrlimit(resource.RLIMIT_NOFILE, (100, 100))

    source = write_model(f"g () => ({outputs}) {{ {nodes} }}")
    (tmp_path / "out" / "output_199.pb").mkdir(parents=True)
    graphweld("run", source, "-o", "out", status=4)
    (tmp_path / "out" / "output_199.pb").rmdir()
    assert os.listdir(tmp_path / "out") == []
    graphweld("run", source, "-o", "out", preexec_fn=limit_descriptors)
    values = [numpy_helper.to_array(onnx.load_tensor(tmp_path / "out" / f"output_{i}.pb")) for i in range(200)]
    assert values == list(range(200))


def test_racing_tuners_keep_both_entries(binary, layer, read_report, tmp_path):
    with (tmp_path / ".graphweld-commit.lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        words = [binary, "tune", layer, "--runs", "2", "--threads", "1", "-q", "--test-shape"]
        jobs = [subprocess.Popen([*words, f"x:{rows},2"]) for rows in (1, 2)]
        wait_until(lambda: all(map(waits_for_lock, jobs)))
    assert [job.wait(60) for job in jobs] == [0, 0]
    assert len(read_report("layer.tuning.json", "tuning")["entries"]) == 2
