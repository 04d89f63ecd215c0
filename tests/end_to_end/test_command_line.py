"""Flags, help, suggestions, completion and the terminal."""

import json
import os
import pty
import re
import shutil
import subprocess

import numpy as np
import onnx
import pytest

QUICK = ("--no-verify", "--no-bench")
TWO = """g (float[a,b] x, float[a,b] w) => (float[a,b] y, float[a,b] z) <float k = {2}> {
  c = Neg(k) t = Mul(x, c) y = Add(t, w) z = Relu(x) }"""


def shapes(path):
    inputs = onnx.load(path).graph.input
    return [[dim.dim_value or dim.dim_param for dim in value.type.tensor_type.shape.dim] for value in inputs]


def on_terminal(binary, *words, **environment):
    ours, theirs = pty.openpty()
    process = subprocess.Popen([binary, *map(str, words)], stdout=theirs, stderr=theirs, env=environment)
    os.close(theirs)
    shown = b""
    try:
        while chunk := os.read(ours, 4096):
            shown += chunk
    except OSError:  # The end of a terminal's output.
        pass
    os.close(ours)
    assert process.wait() == 0
    return shown.decode()


def test_two_paths_replace_nothing_unasked(graphweld, layer, tmp_path):
    graphweld(layer, "out.onnx", *QUICK)
    (tmp_path / "out.onnx").write_text("earlier")
    assert "--force" in graphweld(layer, "out.onnx", status=2).stderr
    assert (tmp_path / "out.onnx").read_text() == "earlier"
    graphweld(layer, "out.onnx", "--force", *QUICK)
    graphweld(layer, "out.onnx", "third.onnx", "--force", status=2)


@pytest.mark.parametrize(
    "flags",
    [
        "--overwrite-input-shape x:2,3 w:2,3",
        "--input-shapes x:2,3 w:2,3",
        "--input-shape x:2,3",
        "--dim a=2 b=3",
        "--dim a=2 --dim=b=3",
    ],
)
def test_spellings_that_fix_shapes(graphweld, write_model, flags, tmp_path):
    graphweld(*flags.split(), write_model(TWO), "out.onnx", *QUICK)
    assert shapes(tmp_path / "out.onnx") == [[2, 3], [2, 3]]


def test_other_familiar_spellings(graphweld, write_model, read_report, root, tmp_path):
    table = (root / "app" / "familiar_options.cc").read_text()
    source = write_model(TWO)

    def result(*flags):
        graphweld(source, "-o", "out.onnx", "--no-bench", *flags)
        return onnx.load(tmp_path / "out.onnx")

    assert "Neg" not in [node.op_type for node in result().graph.node]
    assert "Neg" in [node.op_type for node in result("--skip-constant-folding", "--skip-optimization").graph.node]
    assert result("--skip-optimization", *re.findall(r'{"((?:fuse|eliminate)_\w+)", {', table))
    assert [value.name for value in result("--unused-output", "z").graph.output] == ["y"]
    assert result("--target-opset", 21).opset_import[0].version == 21
    result(
        "--test-input-shape", "x:5,6", "--model-check", "--skip-fuse-bn", "--size-threshold", 100, "--no-large-tensor"
    )
    assert read_report("out.stats.json")["test_shapes"] == {"w": [5, 6], "x": [5, 6]}
    assert shapes(tmp_path / "out.onnx") == [["a", "b"], ["a", "b"]]


@pytest.mark.parametrize(
    ("words", "suggestion"),
    [
        ("inspcet layer.onnx", "inspect"),
        ("layer.onnx -o o.onnx --no-verfy", "--no-verify"),
        ("layer.onnx -o o.onnx --skip inline_function", "inline_functions"),
        ("layer.onnx -o o.onnx --dim bacth=1", "batch"),
        ("compare a b --threshold flop=1", "flops"),
    ],
)
def test_a_mistyped_name_gets_the_nearest(graphweld, layer, words, suggestion):
    assert f"did you mean '{suggestion}'" in graphweld(*words.split(), status=2).stderr


def test_every_command_has_examples_and_is_documented(graphweld, root):
    listed = graphweld("--help").stdout.split("Commands:\n")[1].split("\n\n")[0]
    manual = "".join(page.read_text() for page in (root / "docs").glob("*.md"))
    commands = re.findall(r"^  (\w+)", listed, re.MULTILINE)
    assert len(commands) >= 12
    for command in commands:
        text = graphweld(command, "--help").stdout
        assert "Examples:" in text and f"`{command}" in (root / "docs" / "commands.md").read_text()
        assert [flag for flag in re.findall(r"(?<![\w-])--[a-z-]+", text) if flag not in manual] == []


def test_version_names_libraries_and_targets(graphweld):
    assert re.search(r"graphweld \d.*ONNX \d.*Highway \d.*SIMD targets: \w", graphweld("--version").stdout, re.DOTALL)


@pytest.mark.parametrize(
    ("line", "offered"),
    [("ins", "inspect"), ("batch --sha", "--shard"), ("m.onnx --skip a,inline_f", "a,inline_functions")],
)
def test_bash_completion(graphweld, line, offered, tmp_path):
    script = f"""{graphweld("completion", "bash").stdout}
        COMP_WORDS=(graphweld {line}); COMP_CWORD=$((${{#COMP_WORDS[@]}} - 1)); _graphweld; echo "${{COMPREPLY[@]}}" """
    assert subprocess.check_output(["bash", "-c", script], text=True, cwd=tmp_path).split() == [offered]


def test_colour_and_progress_only_on_a_terminal(graphweld, binary, layer, tmp_path):
    words = (layer, "-o", tmp_path / "out.onnx", "--runs", 2)
    piped = graphweld(*words)
    assert "\x1b" not in piped.stdout and piped.stderr == ""
    shown = on_terminal(binary, *words, TERM="xterm")
    assert "\x1b[32mpassed" in shown and "] 2/2 timing" in shown
    assert not re.search(r"\x1b\[\d+m", on_terminal(binary, *words, TERM="xterm", NO_COLOR="1"))
    assert on_terminal(binary, *words, "--quiet", TERM="xterm") == ""


def test_inspect_counts(graphweld, layer):
    facts = json.loads(graphweld("inspect", layer, "--json", "--test-shape", "x:10,2").stdout)
    assert facts["operators"] == {"Add": 1, "Identity": 1, "MatMul": 1, "Relu": 1}
    assert (facts["inputs"][0]["shape"], facts["weights"], facts["weight_bytes"]) == (["batch", 2], 9, 36)
    assert facts["flops"] == 2 * 10 * 2 * 3 + 30 + 30
    assert re.search(r"Input +x +float32\[batch,2\]", graphweld("inspect", layer).stdout)


@pytest.mark.parametrize("how", ["--freeze-defaults", "--config=frozen.json"])
def test_defaults_draw_a_note_until_they_are_frozen(graphweld, write_model, oracle, tmp_path, how):
    source = write_model("""g (float[2] x, float[2] w) => (float[2] y, float[2] w) <float[2] w = {1, 2}> {
        n = Neg(w) y = Pow(x, n) }""")
    (tmp_path / "frozen.json").write_text('{"freeze_defaults": true}')
    assert "--freeze-defaults" in graphweld(source, "-o", "out.onnx", "--no-bench").stderr
    assert graphweld(source, "-o", "out.onnx", "--no-bench", how).stderr == ""
    graphweld("batch", source, "-o", "batch", "--no-bench", how)
    for path in ("out.onnx", "batch/in.onnx"):
        graph = onnx.load(tmp_path / path).graph
        assert [value.name for value in graph.input] == ["x"] and "Neg" not in [node.op_type for node in graph.node]
        assert [y.tolist() for y in oracle(path, {"x": np.full(2, 2, np.float32)})] == [[0.5, 0.25], [1, 2]]


@pytest.mark.parametrize(
    ("membership", "files"),
    [
        ("0::/job", {"job/memory.max": 1 << 20, "job/memory.high": "max"}),
        ("0::/job", {"job/memory.max": "max", "job/memory.high": 1 << 20}),
        ("0::/job/task", {"job/memory.max": 1 << 20, "job/task/memory.max": "max", "job/task/memory.high": "max"}),
        ("4:memory:/job/task", {"memory/job/memory.limit_in_bytes": 1 << 20}),
        ("0::/", {"cpu.max": "100000 100000", "cgroup.controllers": "cpu"}),
    ],
)
def test_a_containers_limits_are_seen(binary, write_model, read_report, tmp_path, membership, files):
    namespace = ["unshare", "--map-root-user", "--mount"]
    if not shutil.which("unshare") or subprocess.run([*namespace, "true"]).returncode != 0:
        pytest.skip("a control group of the test's own needs a mount namespace")
    for name, content in {**files, "membership": membership}.items():
        (tmp_path / "groups" / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / "groups" / name).write_text(f"{content}\n")
    source = write_model("g (float[512,512] x) => (float[512,512] y) { a = Identity(x) y = Relu(a) }")
    script = 'mount --bind groups /sys/fs/cgroup && mount --bind groups/membership /proc/$$/cgroup && exec "$0" "$@"'
    subprocess.run(
        [*namespace, "sh", "-c", script, binary, source, "out.onnx", "--runs", "2"], cwd=tmp_path, check=True
    )
    report = read_report("out.stats.json")
    if "cpu.max" in files:
        assert report["variants"][0]["performance_profile"]["threads"] == 1
    else:
        assert "--memory-budget" in report["notes"][0]
