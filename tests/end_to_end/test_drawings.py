"""The HTML report and DOT, with names that try to be markup."""

import re
from html.parser import HTMLParser

import onnx
import pytest

HOSTILE = '</title></svg><script>alert(1)</script>\'"><img src=x>&amp;\\N"];x->y\\'


class Page(HTMLParser):
    def __init__(self, text):
        super().__init__()
        self.tags, self.attributes, self.text = set(), set(), ""
        self.feed(text)

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)
        self.attributes.update(name for name, _ in attributes)

    def handle_data(self, data):
        self.text += data


@pytest.fixture
def hostile(layer, write_model):
    model = onnx.load(layer)
    for index, node in enumerate(model.graph.node):
        node.name = f"{HOSTILE}{index}@"
    model.graph.input[0].name = model.graph.node[0].input[0] = HOSTILE
    path = write_model(model, "<i>.onnx")
    path.write_bytes(path.read_bytes().replace(b"0@", b"0\xff"))
    return path


def test_the_page_has_every_part_and_needs_nothing_else(graphweld, root, tmp_path):
    graphweld(root / "samples" / "transformer_layer.onnxtxt", "-o", "out.onnx", "--html", "r.html", "--runs", 2)
    text = (tmp_path / "r.html").read_text()
    parts = ["Operators", "Passes", "Fusions", "Time per kernel", "Roofline", "Variants", "Checks"]
    assert re.findall("<h2>(.*)</h2>", text) == parts
    assert not Page(text).attributes & {"src", "href"} and not re.search(r"\b(nan|inf)\b", text)


def test_names_stay_text_in_the_page(graphweld, hostile, tmp_path):
    graphweld(hostile, "-o", "out.onnx", "--html", "r.html", "--runs", 2)
    page = Page((tmp_path / "r.html").read_text())
    assert not page.tags & {"script", "img"} and HOSTILE in page.text


def test_names_stay_text_in_dot(graphweld, hostile, tmp_path):
    graphweld("convert", hostile, "-o", "g.dot")
    string = r'"((?:[^"\\]|\\.)*)"'
    text = (tmp_path / "g.dot").read_text()
    assert re.sub(string, "", text).count("->") == 5
    labels = [re.sub(r'\\(["\\])', r"\1", label).replace("&amp;", "&") for label in re.findall(string, text)]
    assert f"Relu\\n{HOSTILE}3@" in labels


def test_a_written_model_has_names_and_shapes_for_viewers(graphweld, root, tmp_path):
    graphweld(root / "samples" / "transformer_layer.onnxtxt", "-o", "out.onnx", "--no-bench", "--opset", 23)
    graph = onnx.load(tmp_path / "out.onnx").graph
    shapes = {value.name: value.type.tensor_type.shape for value in [*graph.value_info, *graph.output]}
    assert all(len(shapes[name].dim) >= 2 for node in graph.node for name in node.output)
    assert {"x", "normal", "attended"} <= {name for node in graph.node for name in node.input}
