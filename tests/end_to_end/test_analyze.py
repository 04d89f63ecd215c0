"""`analyze`, and the pages about passes and rules against the program."""

import re
import subprocess
import sys

RATIO = """
ratio (float[N,64] x) => (float[N,64] y, float[N,64] z) {
  [sinh] s = Sinh(x)
  [cosh] c = Cosh(x)
  [div] y = Div(s, c)
  [kept] t = Sinh(y)
  d = Cosh(y)
  [refused] q = Div(t, d)
  z = Add(q, t)
}"""
GELU = """
gelu (float[N,64] x) => (float[N,64] y) <float root = {1.4142135}, float one = {1}, float half = {0.5}> {
  a = Div(x, root)  b = Erf(a)  c = Add(b, one)  d = Mul(x, c)  y = Mul(d, half)
}"""


def test_lists_a_users_rule_and_explains_its_near_match(graphweld, write_model, read_report, root, tmp_path):
    model, rules = write_model(RATIO), root / "samples" / "ratio.rules"
    done = graphweld("analyze", model, "--rules", rules, "--explain", "my_ratio", "--report", "r.json")
    report = read_report("r.json")
    [found], [refusal] = report["opportunities"], report["refusals"]
    assert (found["pattern_name"], found["nodes"]) == ("my_ratio", ["sinh", "cosh", "div"])
    assert found["estimated_speedup"] > 1
    assert "refused" in refusal["nodes"]
    assert "'t' is also read by Add" in refusal["reason"]
    assert refusal["reason"] in done.stdout
    assert "would leave 5 of 7 operators" in done.stdout
    assert sorted(path.name for path in tmp_path.iterdir()) == ["in.onnx", "r.json"]


def test_says_which_option_a_rule_needs(graphweld, write_model):
    model = write_model(GELU)
    assert "use --opset 20" in graphweld("analyze", model, "--explain", "activations").stdout
    assert "needs -O2" in graphweld("analyze", model, "-O1", "--opset", 20, "--explain", "gelu").stdout
    assert re.search(r"gelu +1 ", graphweld("analyze", model, "--opset", 20).stdout)
    assert "No rule applies" in graphweld("analyze", model, "--opset", 20, "--skip", "activations").stdout


def test_refuses_wrong_names_and_rule_files(graphweld, layer, tmp_path):
    assert "did you mean 'gelu'?" in graphweld("analyze", layer, "--explain", "gellu", status=2).stderr
    (tmp_path / "bad.rules").write_text("rule r exact {\n  match y = Relu(x\n}")
    assert "bad.rules:3:1" in graphweld("analyze", layer, "--rules", "bad.rules", status=3).stderr


def test_the_page_of_passes_lists_what_the_program_lists(graphweld, root):
    listed = re.findall(r"^ *(\w+) +(exact|rounding|relaxed) +(.*?) *$", graphweld("passes").stdout, re.M)
    page = (root / "docs" / "passes.md").read_text().replace("\\*", "*")
    assert len(listed) > 100
    assert re.findall(r"^\| \**`(\w+)`\** \| (exact|rounding|relaxed) \| (.*) \|$", page, re.M) == listed


def test_the_guide_to_rules_parses_and_names_every_function(graphweld, root, tmp_path):
    page = (root / "docs" / "rules.md").read_text()
    (tmp_path / "guide.rules").write_text("\n".join(re.findall(r"```rules\n(.*?)```", page, re.S)))
    assert "my_ratio" in graphweld("passes", "--rules", "guide.rules").stdout
    functions = (root / "lib" / "rewrite" / "language" / "functions.cc").read_text()
    signatures = re.findall(r'\{"[a-z_]+",\s+"(.*?)"', functions)
    assert len(signatures) > 30
    assert [signature for signature in signatures if f"`{signature}`" not in page] == []


def test_the_comparison_of_optimizers_counts_and_checks(binary, layer, root):
    script = root / "scripts" / "compare_optimizers.py"
    command = [sys.executable, script, layer.parent, "--graphweld", binary, "--peers", "onnxruntime"]
    table = subprocess.run(command, capture_output=True, text=True, check=True).stdout
    assert "| layer | 4 | 2 | 2 | 2 |" in table


def test_the_sample_rules_for_fewest_nodes_apply(graphweld, read_report, root):
    model = root / "samples" / "transformer_layer.onnxtxt"
    graphweld(model, "-o", "plain.onnx", "--no-bench")
    graphweld(model, "-o", "fewer.onnx", "--no-bench", "--strict", "--rules", root / "samples" / "fewest_nodes.rules")
    plain, fewer = (read_report(f"{name}.stats.json")["optimized_operations"] for name in ("plain", "fewer"))
    assert fewer < plain
