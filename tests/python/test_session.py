"""InferenceSession: its interface, its values, and living in someone else's process."""

import gc
import signal
import threading
from concurrent.futures import ThreadPoolExecutor

import ml_dtypes
import numpy as np
import onnx
import onnxruntime
import pytest
from numpy.testing import assert_allclose, assert_array_equal

X = np.array([[1, 2], [-3, 0.5], [0, 4]], np.float32)

# Appends to its cache, and sums it.
DECODER = """
decoder (float[2,past,3] cache, float[2,new,3] x) => (float[2,3] y, float[2,total,3] grown) <int64[1] axis = {1}> {
  grown = Concat<axis = 1>(cache, x)
  y = ReduceSum<keepdims = 0>(grown, axis)
}"""

# Counts to `trips`, in each of a million places.
LOOP = """
count (int64 trips) => (float y) <int64[1] size = {1000000}, bool on = {1}> {
  zeros = ConstantOfShape(size)
  counts = Loop(trips, on, zeros) <body = step (int64 i, bool go, float[n] before) => (bool again, float[n] after) {
    again = Identity(go)
    one = Constant<value = float {1}>()
    after = Add(before, one)
  }>
  y = ReduceMax<keepdims = 0>(counts)
}"""


def test_it_reads_like_onnx_runtime(package, write_model):
    path = write_model("""
        <ir_version: 10, opset_import: ["" : 18], producer_name: "maker", metadata_props: ["key" : "value"]>
        g (float[batch,?,2] x, double[2] bias, seq(int64[1]) items) => (float[batch,?,2] y, double[2] z, int64 n)
        <double[2] bias = {1, 2}> { y = Relu(x) z = Neg(bias) n = SequenceLength(items) }""")
    ours, theirs = package.InferenceSession(path), onnxruntime.InferenceSession(path)
    for method in ("get_inputs", "get_outputs", "get_overridable_initializers"):
        got, wanted = ([(a.name, a.type, a.shape) for a in getattr(s, method)()] for s in (ours, theirs))
        assert got == wanted
    for field in ("producer_name", "graph_name", "custom_metadata_map"):
        assert getattr(ours.get_modelmeta(), field) == getattr(theirs.get_modelmeta(), field)
    feed = {"x": np.ones((1, 1, 2), np.float32), "items": [np.array([4]), np.array([5])]}
    assert [value.tolist() for value in ours.run(["n", "z"], feed)] == [2, [-1, -2]]
    assert ours.run(["z"], feed | {"bias": [3, 4]})[0].tolist() == [-3, -4]


def test_models_and_feeds_in_every_form(package, layer, proto, oracle):
    (wanted,) = oracle(layer, {"x": X})
    for model in (layer, str(layer), layer.read_bytes(), proto):
        assert_allclose(package.InferenceSession(model).run(None, {"x": X})[0], wanted, rtol=1e-6)
    unaligned = np.frombuffer(b"\0" + X.tobytes(), np.float32, offset=1).reshape(X.shape)
    session = package.InferenceSession(layer)
    for x in (np.asfortranarray(X), np.repeat(X, 2, axis=1)[:, ::2], X.astype(">f4"), X.tolist(), unaligned):
        assert_allclose(session.run(None, {"x": x})[0], wanted, rtol=1e-6)
    assert session.run(None, {"x": X[:0]})[0].shape == (0, 3)


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("bool", np.array([True, False])),
        ("float16", np.array([1.5, -2], np.float16)),
        ("bfloat16", np.array([1.5, -2], ml_dtypes.bfloat16)),
        ("uint64", np.array([2**64 - 1, 0], np.uint64)),
        ("string", np.array(["", "süß\0!"], object)),
    ],
)
def test_element_types(package, parse, name, value):
    session = package.InferenceSession(parse(f"g ({name}[2] x) => ({name}[2] x) {{ }}"))
    (y,) = session.run(None, {"x": value})
    assert y.dtype == value.dtype and y.tolist() == value.tolist() and not np.shares_memory(y, value)


def test_outputs_are_the_callers_own(package, parse):
    session = package.InferenceSession(
        parse("""g (float[2] x) => (float[2] same, float[2] twin, float[2] fixed, seq(float[2]) both)
        <float[2] w = {1, 2}> {
          same = Identity(x) twin = Identity(x) fixed = Identity(w) both = SequenceConstruct(x, w) }
        """)
    )
    x = np.array([5, 6], np.float32)
    same, twin, fixed, both = session.run(None, {"x": x})
    for array in (same, fixed, *both):
        array[:] = 0
    *again, both = session.run(None, {"x": x + 1})
    del session
    gc.collect()
    assert [array.tolist() for array in (x, twin, *again, *both)] == [[5, 6]] * 2 + [[6, 7]] * 2 + [
        [1, 2],
        [6, 7],
        [1, 2],
    ]


@pytest.mark.parametrize(
    ("outputs", "feed", "message"),
    [
        (None, {"z": X}, "no input 'z'\nIts inputs are: x"),
        (["w"], {"x": X}, "no output 'w'\nIts outputs are: y"),
        (None, {}, "the input x has no value"),
        (None, {"x": X.astype(np.float64)}, r"the input x is float64\[3,2\], but the model takes float32"),
        (None, {"x": X.T}, r"the input x is float32\[2,3\], but"),
        (None, {"x": X[0]}, r"the input x is float32\[2\], but"),
        (None, {"x": [[1, 2], [3]]}, "the input x: "),
        (None, {"x": object()}, "the input x: .* holds a"),
        (None, {"x": np.zeros((1, 2), "datetime64[s]")}, "the input x: ONNX has no tensors of datetime64"),
    ],
)
def test_a_wrong_feed_is_named_and_the_session_goes_on(package, proto, outputs, feed, message):
    session = package.InferenceSession(proto)
    with pytest.raises(package.Error, match=f"^<model>: .*{message}"):
        session.run(outputs, feed)
    assert session.run(None, {"x": X})[0].shape == (3, 3)


def test_bad_models_and_data_raise(package, parse, layer):
    for model, message in [
        (layer.read_bytes()[:40], "<model>: "),
        (b"", "<model>: "),
        ("a\0b", "null"),
        (7, "not int"),
    ]:
        with pytest.raises(package.Error, match=message):
            package.InferenceSession(model)
    session = package.InferenceSession(
        parse("g (int64[1] i) => (float[1] y) <float[2] w = {1, 2}> { y = Gather(w, i) }")
    )
    with pytest.raises(package.Error) as caught:
        session.run(None, {"i": [2**40]})
    assert caught.value.status == 3


def test_settings(package, layer):
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 2000
    with pytest.raises(package.Error, match="--threads: '2000'"):
        package.InferenceSession(layer, options, ["CPUExecutionProvider"])
    with pytest.warns(package.Note, match="not on CUDAExecutionProvider"):
        package.InferenceSession(layer, options, providers=[("CUDAExecutionProvider", {})], threads=1)


def decode(session, cache, steps, seed):
    """Checks each step against NumPy, and returns the caches that it was given."""
    random, known, caches = np.random.default_rng(seed), np.array(cache), []
    for _ in range(steps):
        x = random.integers(-9, 9, (2, 1, 3)).astype(np.float32)
        y, cache = session.run(None, {"cache": cache, "x": x})
        known = np.concatenate([known, x], axis=1)
        assert_array_equal(cache, known)
        assert_array_equal(y, known.sum(axis=1))
        caches.append((cache, known))
    return caches


def test_caches_stay_in_the_session_and_older_ones_stay_valid(package, parse):
    session = package.InferenceSession(parse(DECODER))
    caches = decode(session, np.zeros((2, 0, 3), np.float32), 70, seed=0)  # Past the room that it starts with.
    assert caches[0][0].flags.writeable and not caches[-1][0].flags.writeable
    assert np.shares_memory(caches[-1][0], caches[-2][0])
    caches += decode(session, caches[-3][0], 5, seed=1)
    with pytest.raises(package.Error):
        session.run(None, {"cache": caches[-1][0], "x": X})
    caches += decode(session, caches[-1][0], 3, seed=2)
    del session
    for cache, known in caches:
        assert_array_equal(cache, known)


def test_a_change_to_a_writable_cache_counts(package, parse):
    session = package.InferenceSession(parse(DECODER))
    ones = np.ones((2, 1, 3), np.float32)
    _, cache = session.run(None, {"cache": ones, "x": ones})
    cache[:] = 10
    assert_array_equal(session.run(["y"], {"cache": cache, "x": ones})[0], np.full((2, 3), 21))


def test_threads_share_a_session(package, parse):
    session = package.InferenceSession(parse(DECODER), threads=2)
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda seed: decode(session, np.ones((2, seed, 3), np.float32), 25, seed), range(4)))


def test_other_threads_go_on_and_ctrl_c_stops_a_run(package, parse):
    """The timer fires only if the run has let go of the GIL, and it is all that can end the run."""
    session = package.InferenceSession(parse(LOOP))
    timer = threading.Timer(0.05, signal.pthread_kill, [threading.main_thread().ident, signal.SIGINT])
    earlier = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        with pytest.raises(KeyboardInterrupt) as caught:
            timer.start()
            session.run(None, {"trips": 900_000})
    finally:
        timer.cancel()
        signal.signal(signal.SIGINT, earlier)
    assert caught.value.__context__ is None
    assert session.run(None, {"trips": 3})[0] == 3


def test_memory_is_flat_over_changing_shapes(python, layer):
    growth = python("""if True:
        import graphweld, numpy as np, resource
        session = graphweld.InferenceSession("layer.onnx", threads=1)
        resident = lambda: int(open("/proc/self/statm").read().split()[1]) * resource.getpagesize()
        for run in range(10_000):
            if run == 2_000:
                before = resident()
            session.run(None, {"x": np.ones((1 + run * 7 % 500, 2), np.float32)})
        print(resident() - before)""")
    assert int(growth) < 2**20


def test_a_forked_process_can_use_and_drop_a_session(python, layer):
    python("""if True:
        import graphweld, numpy as np, os, sys
        session = graphweld.InferenceSession("layer.onnx", threads=3)
        feed = {"x": np.ones((5000, 2), np.float32)}
        (wanted,) = session.run(None, feed)
        if os.fork() == 0:
            agrees = np.array_equal(session.run(None, feed)[0], wanted)
            del session
            sys.exit(0 if agrees else 1)
        assert os.wait()[1] == 0""")


@pytest.mark.parametrize("rows", [1000, 17_000])
def test_saving_over_the_file_never_gives_wrong_results(package, parse, tmp_path, rows):
    model = parse("g (int64[1] i) => (float[1,1024] y) { y = Gather(w, i) }")
    model.graph.initializer.append(onnx.numpy_helper.from_array(np.full((rows, 1024), 7, np.float32), "w"))
    onnx.save(model, path := tmp_path / "table.onnx")
    session = package.InferenceSession(path)
    path.write_bytes(b"")
    if rows * 4096 <= 64 << 20:
        assert session.run(None, {"i": [rows - 1]})[0].min() == 7
    else:
        with pytest.raises(package.Error, match="has been rewritten"):
            session.run(None, {"i": [rows - 1]})


def test_scores_by_class_come_as_dicts(package):
    node = onnx.helper.make_node("ZipMap", ["x"], ["y"], domain="ai.onnx.ml", classlabels_strings=["no", "yes"])
    x = onnx.helper.make_tensor_value_info("x", onnx.TensorProto.FLOAT, ["n", 2])
    graph = onnx.helper.make_graph([node], "g", [x], [onnx.ValueInfoProto(name="y")])
    model = onnx.helper.make_model(graph, opset_imports=[onnx.helper.make_opsetid("ai.onnx.ml", 1)])
    (maps,) = package.InferenceSession(model.SerializeToString()).run(None, {"x": np.float32([[0.25, 0.75], [1, 0]])})
    assert maps == [{"no": 0.25, "yes": 0.75}, {"no": 1, "yes": 0}]


def test_each_sequence_of_a_grouped_cache_keeps_its_length(package, parse):
    """The second sequence is two tokens shorter, so its new keys go over the padding in its past."""
    model = parse("""<ir_version: 10, opset_import: ["" : 17, "com.microsoft" : 1]>
      g (float[b,n,32] x, int64[b,total] mask, float[b,1,past,8] k, float[b,1,past,8] v) => (y, keys, values)
      <int64[1] ones = {1}, int64 one = {1}> {
        count = ReduceSum(mask, ones) position = Sub(count, ones) last = Cast<to = 6>(position)
        shape = Shape(mask) length = Gather(shape, one) longest = Cast<to = 6>(length) packed = Tanh(x)
        heads, keys, values = com.microsoft.GroupQueryAttention<num_heads = 2, kv_num_heads = 1>(
          packed, "", "", k, v, last, longest)
        y = Neg(heads) }""").SerializeToString()
    ours, theirs = package.InferenceSession(model), onnxruntime.InferenceSession(model)
    random = np.random.default_rng(0)
    keys, values = random.normal(size=(2, 2, 1, 4, 8)).astype("f")
    for total in range(5, 9):
        mask = np.int64([[1] * total, [0, 0] + [1] * (total - 2)])
        feed = {"x": random.normal(size=(2, 1, 32)).astype("f"), "mask": mask, "k": keys, "v": values}
        _, keys, values = results = ours.run(None, feed)
        for actual, expected in zip(results, theirs.run(None, feed), strict=True):
            assert_allclose(actual, expected, atol=1e-5)
