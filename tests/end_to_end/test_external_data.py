"""Weights in separate files, and writes that fail halfway."""

import os
import resource
import shutil
import signal
import subprocess

import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper, numpy_helper

REWRITE_ONLY = ("--no-verify", "--no-bench")
WIDTH = 600


def save_split(path, fill=1.0, location="weights.bin"):
    """y = x @ w + b, with every weight equal to `fill`."""
    weights = [
        numpy_helper.from_array(np.full(WIDTH, fill, np.float32), "b"),
        numpy_helper.from_array(np.full((WIDTH, WIDTH), fill, np.float32), "w"),
    ]
    x, y = (helper.make_tensor_value_info(name, TensorProto.FLOAT, [1, WIDTH]) for name in "xy")
    graph = helper.make_graph([helper.make_node("Gemm", ["x", "w", "b"], ["y"])], "g", [x], [y], weights)
    model = helper.make_model(graph, ir_version=8, opset_imports=[helper.make_opsetid("", 18)], doc_string=str(fill))
    path.parent.mkdir(parents=True, exist_ok=True)
    onnx.save(model, path, save_as_external_data=bool(location), location=location)
    return path


def fill_of(path):
    """Also checks that the model's file and its data belong together."""
    model = onnx.load(path)
    fills = np.unique(np.concatenate([numpy_helper.to_array(tensor).ravel() for tensor in model.graph.initializer]))
    assert fills.tolist() == [float(model.doc_string)]
    return fills[0]


def references(path):
    tensors = onnx.load(path, load_external_data=False).graph.initializer
    return {tensor.name: {entry.key: entry.value for entry in tensor.external_data} for tensor in tensors}


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}


def test_data_stays_external_aligned_and_is_never_appended_to(graphweld, tmp_path):
    source, out = save_split(tmp_path / "in" / "m.onnx"), tmp_path / "out"
    out.mkdir()
    graphweld("convert", source, "-o", out / "m.onnx")
    first = contents(out)
    graphweld("convert", source, "-o", out / "m.onnx")
    assert contents(out) == first
    assert sorted(first) == ["m.onnx", "m.onnx.data"]
    assert references(out / "m.onnx")["w"] == {"location": "m.onnx.data", "offset": "65536", "length": "1440000"}
    shutil.rmtree(source.parent)
    onnx.checker.check_model(out / "m.onnx")
    assert fill_of(out / "m.onnx") == 1


@pytest.mark.parametrize("location", ["weights.bin", "m.onnx.data"])
def test_a_model_can_replace_itself(graphweld, tmp_path, location):
    source = save_split(tmp_path / "m.onnx", 2.0, location)
    graphweld(source, "-o", source, *REWRITE_ONLY)
    assert references(source)["w"]["location"] == "m.onnx.data"
    assert fill_of(source) == 2


def test_the_sources_data_file_is_never_overwritten(graphweld, tmp_path):
    source = save_split(tmp_path / "in.onnx", location="out.onnx.data")
    before = (tmp_path / "out.onnx.data").read_bytes()
    graphweld(source, "-o", "out.onnx", *REWRITE_ONLY)
    assert "holds the weights" in graphweld("convert", source, "-o", "out.onnx.data", status=4).stderr
    assert (tmp_path / "out.onnx.data").read_bytes() == before
    assert fill_of(tmp_path / "out.onnx") == 1


@pytest.mark.parametrize("through", ["m.json", "m.onnxtxt", "m.onnxjson"])
@pytest.mark.parametrize("location", [None, "weights.bin"])
def test_other_formats_remember_where_the_data_was(graphweld, tmp_path, through, location):
    graphweld("convert", save_split(tmp_path / "in.onnx", 3.0, location), "-o", through)
    graphweld("convert", through, "-o", "out.onnx")
    assert bool(references(tmp_path / "out.onnx")["w"]) == bool(location)
    assert fill_of(tmp_path / "out.onnx") == 3


def test_a_data_file_on_request(graphweld, tmp_path):
    graphweld(save_split(tmp_path / "in.onnx", location=None), "-o", "out.onnx", "--external-data", *REWRITE_ONLY)
    assert (tmp_path / "out.onnx").stat().st_size < 1000
    assert fill_of(tmp_path / "out.onnx") == 1


@pytest.mark.parametrize("as_node", [False, True])
def test_what_shape_inference_reads_stays_in_the_model(graphweld, write_model, oracle, tmp_path, as_node):
    count = 200
    sizes, parts = f"int64[{count}] sizes = {{{', '.join(['2'] * count)}}}", ", ".join(f"p{i}" for i in range(count))
    weights = f"float[{2 * count}] w = {{{', '.join(['3'] * 2 * count)}}}"
    node = f"sizes = Constant<value = {sizes.replace('sizes =', '')}>()" if as_node else ""
    source = write_model(f"""g (float[{2 * count}] x) => (float[2] y) <{weights}{"" if as_node else ", " + sizes}> {{
        {node} m = Mul(x, w) {parts} = Split(m, sizes) y = Sum({parts}) }}""")
    graphweld("convert", source, "-o", "out.onnx", "--external-data")
    assert (tmp_path / "out.onnx.data").stat().st_size == 8 * count
    assert oracle("out.onnx", {"x": np.ones(2 * count, np.float32)})[0].tolist() == [3 * count] * 2


def test_links_into_a_cache_of_blobs_are_followed(graphweld, tmp_path):
    source = save_split(tmp_path / "snapshots" / "main" / "m.onnx")
    (tmp_path / "blobs").mkdir()
    for index, link in enumerate(list(source.parent.iterdir())):
        link.rename(tmp_path / "blobs" / str(index))
        link.symlink_to(f"../../blobs/{index}")
    blobs = contents(tmp_path / "blobs")
    graphweld("convert", source, "-o", source)
    assert contents(tmp_path / "blobs") == blobs
    assert fill_of(source) == 1


@pytest.mark.parametrize("kind", ["relative", "absolute", "link"])
def test_a_data_path_may_not_leave_the_folder(graphweld, write_model, tmp_path, kind):
    model = onnx.load(save_split(tmp_path / "m.onnx"), load_external_data=False)
    locations = {"relative": "sub/../../weights.bin", "absolute": str(tmp_path / "weights.bin"), "link": "link.bin"}
    model.graph.initializer[0].external_data[0].value = locations[kind]
    source = write_model(model, "inner/m.onnx")
    (tmp_path / "inner" / "link.bin").symlink_to("../weights.bin")
    assert "outside the model's folder" in graphweld("convert", source, "-o", "out.onnx", status=3).stderr


@pytest.mark.parametrize(
    ("content", "cause"),
    [(None, "is missing"), (b"1234", "has 4 bytes"), (b"version https://git-lfs.github.com/spec/v1\n", "git lfs pull")],
)
def test_a_bad_data_file_is_named(graphweld, tmp_path, content, cause):
    source, data = save_split(tmp_path / "m.onnx"), tmp_path / "weights.bin"
    data.write_bytes(content) if content else data.unlink()
    message = graphweld(source, "-o", "out.onnx", status=3).stderr
    assert "weights.bin" in message and cause in message


@pytest.mark.parametrize("location", [None, "weights.bin"])
def test_running_out_of_room_leaves_earlier_files_whole(graphweld, tmp_path, location):
    out = save_split(tmp_path / "out" / "m.onnx", 1.0, location and "m.onnx.data")
    before = contents(out.parent)
    source = save_split(tmp_path / "in.onnx", 2.0, location)

    def limit_file_size():
        resource.setrlimit(resource.RLIMIT_FSIZE, (100_000, 100_000))

    assert "cannot write" in graphweld("convert", source, "-o", out, status=4, preexec_fn=limit_file_size).stderr
    assert contents(out.parent) == before


@pytest.mark.skipif(os.geteuid() == 0, reason="root may write anywhere")
def test_a_read_only_folder_is_named(graphweld, layer, tmp_path):
    (tmp_path / "out").mkdir(mode=0o555)
    assert "Permission denied" in graphweld("convert", layer, "-o", "out/m.onnx", status=4).stderr


@pytest.mark.skipif(not shutil.which("strace"), reason="strace delivers the signals")
@pytest.mark.parametrize("name", ["KILL", "INT"])
@pytest.mark.parametrize("calls", ["write", "/^rename", "/^link", "/^unlink"])
def test_a_signal_at_any_step_leaves_a_matching_pair(binary, tmp_path, calls, name):
    source = save_split(tmp_path / "in.onnx", 2.0)
    for step in range(1, 100):
        out = save_split(tmp_path / str(step) / "m.onnx", 1.0, "m.onnx.data")
        inject = f"inject={calls}:signal={name}:when={step}"
        command = ["strace", "-o", os.devnull, "-e", inject, binary, "convert", source, "-o", out, "--quiet"]
        finished = (
            subprocess.run(command, preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL)).returncode == 0
        )
        copy = shutil.copytree(out.parent, tmp_path / f"copy_{step}")  # onnx.load refuses data with a second name.
        assert fill_of(copy / out.name) in ({2} if finished else {1, 2})
        if name == "INT":
            assert sorted(contents(out.parent)) == ["m.onnx", "m.onnx.data"]
        if finished:
            break
    assert finished and step > 1


@pytest.mark.parametrize(("options", "cause"), [("size=256k", "No space left"), ("ro", "Read-only")])
def test_a_file_system_that_is_full_or_read_only(binary, tmp_path, options, cause):
    namespace = ["unshare", "--map-root-user", "--mount"]
    if not shutil.which("unshare") or subprocess.run([*namespace, "true"]).returncode != 0:
        pytest.skip("a file system of its own needs a mount namespace")
    save_split(tmp_path / "in.onnx", 2.0)
    script = f"""mkdir disk && mount -t tmpfs none disk && echo earlier > disk/m.onnx
        head -c 200k /dev/zero > disk/other && mount -o remount,{"bind," if options == "ro" else ""}{options} disk
        "$0" convert in.onnx -o disk/m.onnx; echo $? $(ls -A disk) $(cat disk/m.onnx)"""
    done = subprocess.run([*namespace, "sh", "-c", script, binary], cwd=tmp_path, capture_output=True, text=True)
    assert done.stdout == "4 m.onnx other earlier\n" and cause in done.stderr
