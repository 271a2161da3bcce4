"""Standard operators with named axes, in the forms that ONNX's own cases leave out."""

import ml_dtypes
import numpy as np
import onnx
import pytest
from onnx_support import RANDOM, build, check, normal, session

IMAGES = [{"x": normal(2, 4, 9, 12)}, {"x": normal(1, 4, 14, 7)}]


@pytest.mark.parametrize(
    "node",
    [
        'Conv <auto_pad = "SAME_LOWER", strides = [2, 3], group = 2> (x, w, b)',
        "Conv <pads = [0, 2, 1, 0], dilations = [2, 1], group = 2> (x, w)",
        "ConvTranspose <strides = [2, 3], pads = [1, 0, 0, 1], output_padding = [1, 2], group = 2> (x, w, b)",
        'ConvTranspose <strides = [2, 2], auto_pad = "SAME_UPPER"> (x, w)',
        "AveragePool <kernel_shape = [3, 2], strides = [2, 2], pads = [1, 0, 1, 0], ceil_mode = 1> (x)",
        "AveragePool <kernel_shape = [3, 3], strides = [2, 3], pads = [1, 1, 1, 1], ceil_mode = 1, "
        "count_include_pad = 1> (x)",
        'MaxPool <kernel_shape = [3, 3], strides = [2, 2], auto_pad = "SAME_UPPER"> (x)',
        'Pad <mode = "reflect"> (x, pads)',
        'Pad <mode = "wrap"> (x, pads)',
        "InstanceNormalization (x, b, b)",
        "Slice (x, starts, ends, axes, steps)",
        'Einsum <equation = "b...ij,b...kj->...ik"> (x, x)',
    ],
)
def test_images(node):
    weights = {"w": normal(4, 2, 3, 3), "b": normal(4), "pads": [0, 0, 2, 1, 0, 0, 3, 4]}
    weights |= {"starts": [-2, 1], "ends": [-(2**63), -1], "axes": [2, -1], "steps": [-3, 2]}
    assert check(f"y = {node}", "y", *IMAGES, weights=weights) == [1, 1]


@pytest.mark.parametrize(
    "attributes",
    [
        'mode = "nearest", coordinate_transformation_mode = "asymmetric", nearest_mode = "floor"',
        'mode = "nearest"',
        'mode = "linear", coordinate_transformation_mode = "align_corners"',
        'mode = "linear", antialias = 1',
        'mode = "cubic", coordinate_transformation_mode = "pytorch_half_pixel"',
    ],
)
def test_resize(attributes):
    weights = {"up": np.float32([1, 1, 2, 3]), "odd": np.float32([1, 1, 0.5, 1.25])}
    body = f'a = Resize <{attributes}> (x, "", up) b = Resize <{attributes}> (x, "", odd)'
    assert check(body, "a, b", *IMAGES, weights=weights) == [1, 1]


@pytest.mark.parametrize("mode", ["nearest", "linear"])
def test_old_resize(mode):
    weights = {"scales": np.float32([1, 1, 1.5, 0.5])}
    check(f'y = Resize <mode = "{mode}"> (x, scales)', "y", *IMAGES, weights=weights, opset=10)


def test_sizes_that_are_computed_in_floats():
    body = """s = Shape (x) f = Cast <to = 1> (s) a = Mul (f, scales) b = Floor (a) sizes = Cast <to = 7> (b)
              y = Resize <mode = "linear"> (x, "", "", sizes)"""
    for scales in [1, 1, 1.5, 0.5], [1, 1, 0.7, 1.3]:
        assert check(body, "y", *IMAGES, weights={"scales": np.float32(scales)}) == [1, 1]


def test_old_softmax_flattens():
    check("y = Softmax <axis = 2> (x) z = LogSoftmax (x)", "y, z", *IMAGES, opset=11)


@pytest.mark.parametrize("shapes", [[(3, 1, 4, 5), (2, 5, 6)], [(4, 5), (2, 3, 5, 6)], [(5,), (2, 5, 3)]])
def test_matmul_broadcasts(shapes):
    check("y = MatMul (a, b)", "y", {"a": normal(*shapes[0]), "b": normal(*shapes[1])})


@pytest.mark.parametrize(
    ("operator", "gates", "attributes"),
    [
        ("LSTM", 4, "input_forget = 0"),
        ("LSTM", 4, "input_forget = 1, clip = 0.8"),
        ("GRU", 3, "linear_before_reset = 1"),
        ("GRU", 3, "clip = 0.8"),
        ("RNN", 1, 'activations = ["LeakyRelu", "Softsign"], activation_alpha = [0.3]'),
    ],
)
def test_recurrent(operator, gates, attributes):
    weights = {"w": normal(2, 5 * gates, 3), "r": normal(2, 5 * gates, 5) / 2, "b": normal(2, 10 * gates)}
    more, outputs = (", h, p", "y, last, cell") if operator == "LSTM" else ("", "y, last")
    body = (
        f'{outputs} = {operator} <hidden_size = 5, direction = "bidirectional", {attributes}> (x, w, r, b, n, h{more})'
    )
    runs = [{"x": normal(max(n), len(n), 3), "n": np.int32(n), "h": normal(2, len(n), 5)} for n in ([4, 2], [1, 6, 3])]
    assert check(body, outputs, *runs, weights=weights | {"p": normal(2, 15)}) == [1, 1]


def test_suppression_of_many_boxes():
    def boxes(count):
        corners = RANDOM.random((2, count, 2), np.float32)
        return {"boxes": np.concatenate([corners, corners + 0.3], 2), "scores": normal(2, 3, count)}

    weights = {"most": [40], "overlap": np.float32([0.4]), "least": np.float32([-0.5])}
    body = "y = NonMaxSuppression (boxes, scores, most, overlap, least)"
    assert check(body, "y", boxes(300), boxes(1000), weights=weights) == [2, 2]


def test_regions_with_their_own_samples():
    def regions(count):
        corners = RANDOM.random((count, 2), np.float32) * 8 - 1
        return {
            "rois": np.hstack([corners, corners + 0.5 + corners[::-1] ** 2 / 4]),
            "at": RANDOM.integers(0, 2, count),
        }

    body = "y = RoiAlign <output_height = 2, output_width = 3> (x, rois, at)"
    check(body, "y", regions(3), regions(7), weights={"x": normal(2, 3, 10, 12)})


def test_pooled_regions():
    rois = np.float32([[0, 1, 2, 17, 9], [1, 6, 3, 7, 30], [1, 40, 40, 50, 50]])
    body = "y = MaxRoiPool <pooled_shape = [2, 3], spatial_scale = 0.5> (x, rois)"
    check(body, "y", {"x": normal(2, 3, 10, 12), "rois": rois})


def test_ngrams():
    body = """y = TfIdfVectorizer <mode = "TFIDF", min_gram_length = 1, max_gram_length = 2, max_skip_count = 3,
        ngram_counts = [0, 2], ngram_indexes = [3, 0, 1, 2], pool_int64s = [1, 2, 0, 1, 2, 2],
        weights = [0.5, 2.0, 3.0, 4.0]> (x)"""
    check(body, "y", {"x": RANDOM.integers(0, 3, (2, 20))}, {"x": RANDOM.integers(0, 3, (4, 3))})


def test_selections():
    runs = [{"x": RANDOM.integers(0, 4, shape)} for shape in [(40, 2), (3000, 3)]]
    body = "at = NonZero (x) u, first, inverse, counts = Unique <axis = 0, sorted = 0> (x)"
    first, second = check(body, "at, u, first, inverse, counts", *runs)
    assert first == second


def test_a_counted_loop_with_a_branch():
    body = """s = Shape <end = 1> (x) n = Squeeze (s) start = Gather (x, zero)
    last, all = Loop (n, "", start) <body = trip (int64 i, bool go, float[3] h)
        => (bool on, float[3] new, float[3] old) {
        on = Identity (go) old = Identity (h) row = Gather (x, i)
        sum = ReduceSum <keepdims = 0> (row) p = Less (sum, low)
        new = If (p) <then_branch = a () => (float[3] m) { m = MatMul (h, w) },
                      else_branch = b () => (float[3] t) { t = Add (h, row) }>
    }>"""
    weights = {"zero": np.int64(0), "low": np.float32(0), "w": normal(3, 3) / 2}
    assert check(body, "last, all", {"x": normal(5, 3)}, {"x": normal(12, 3)}, weights=weights) == [1, 1]


def test_a_loop_that_fills_a_sequence():
    body = """empty = SequenceEmpty () full = Loop (n, "", empty) <body = trip (int64 i, bool go, seq(float[]) old)
        => (bool on, seq(float[]) new) {
            on = Identity (go) end = Unsqueeze (i, zero) part = Slice (x, zero, end) new = SequenceInsert (old, part)
        }> y = ConcatFromSequence <axis = 0> (full)"""
    check(body, "y", {"x": normal(6), "n": 4}, {"x": normal(5), "n": 3}, weights={"zero": [0]})


def test_random_numbers_have_their_distributions(tmp_path):
    body = """n = RandomNormalLike <mean = 1.0, scale = 2.0> (x) u = RandomUniformLike <low = 2.0, high = 4.0> (x)
              b = Bernoulli (x) d = Dropout (x, ratio, yes) m = Multinomial <sample_size = 20000> (logits)"""
    weights = {"ratio": np.float32(0.75), "yes": True, "logits": np.log(np.float32([[0.1, 0.9]]))}
    model = build(body, "n, u, b, d, m", {"x": ("f", ["count"])}, weights)
    first, second = runs_of(tmp_path, model, *[{"x": np.full(20000, 0.25, "f")}] * 2)
    moments = [[first[name].mean(), first[name].std()] for name in "nubdm"]
    np.testing.assert_allclose(moments, [[1, 2], [3, 0.577], [0.25, 0.433], [0.25, 0.433], [0.9, 0.3]], rtol=0.05)
    assert abs(np.corrcoef([first["n"], second["n"], first["u"]]) - np.eye(3)).max() < 0.03


def runs_of(folder, model, *runs):
    (folder / "m.onnx").write_bytes(model.SerializeToString())
    return session(folder / "m.onnx", runs)[0]


def test_a_seed_fixes_the_numbers_of_its_node(tmp_path):
    def draw(seed, before=""):
        body = f"""{before} n = RandomNormalLike <seed = {seed}.0> (x) u = RandomUniformLike <seed = {seed}.5> (x)
            b = Bernoulli <seed = {seed}.0> (x) d = Dropout <seed = {seed}> (x, ratio, yes)
            m = Multinomial <sample_size = 20000, seed = {seed}.0> (logits)"""
        weights = {"ratio": np.float32(0.5), "yes": True, "logits": np.float32([[0, 0]])}
        model = build(body, "other, " * bool(before) + "n, u, b, d, m", {"x": ("f", ["count"])}, weights)
        runs = runs_of(tmp_path, model, *[{"x": np.full(20000, 0.5, "f")}] * 2)
        return [np.vstack([run[name] for name in "nubdm"]) for run in runs]

    first, second = draw(1)
    np.testing.assert_allclose(first.std(1), [1, 0.289, 0.5, 0.5, 0.5], rtol=0.03)
    np.testing.assert_allclose(first.mean(1), [0, 0.5, 0.5, 0.5, 0.5], atol=0.03)
    for again in second, *draw(1, "other = RandomUniformLike (x)"):
        np.testing.assert_array_equal(again, first)
    for seed in 0, -1:
        assert abs(np.corrcoef(first, draw(seed)[0])[:5, 5:]).max() < 0.03


def test_each_trip_of_a_loop_draws_its_own_seeded_numbers(tmp_path):
    draw = "RandomUniform <seed = 3.0, shape = [100]> ()"
    loop = "Loop (n, yes) <body = trip (int64 i, bool go) => (bool on, float[] r) { on = Identity (go) r = %s }>"
    body = f"""rolled = {loop % draw}
        scanned = Scan (x) <num_scan_inputs = 1, body = trip (float one) => (float[100] r) {{ r = {draw} }}>
        empty = SequenceEmpty () full = Loop (n, yes, empty) <body = trip (int64 i, bool go, seq(float[]) old)
            => (bool on, seq(float[]) new) {{ on = Identity (go) r = {draw} new = SequenceInsert (old, r) }}>
        unrolled = ConcatFromSequence <axis = 0, new_axis = 1> (full)
        nested = Loop (n, yes) <body = outer (int64 j, bool more) => (bool still, float[] s) {{
            still = Identity (more) s = {loop % draw} }}>"""
    model = build(body, "rolled, scanned, unrolled, nested", {"x": ("f", [3])}, {"n": 3, "yes": True})
    first, second = runs_of(tmp_path, model, *[{"x": normal(3)}] * 2)
    np.testing.assert_equal(first, second)
    np.testing.assert_array_equal(first["scanned"], first["rolled"])
    np.testing.assert_array_equal(first["unrolled"], first["rolled"])
    assert np.unique([first["rolled"], *first["nested"]]).size >= 1195


@pytest.mark.parametrize(
    "to", [onnx.TensorProto.INT4, onnx.TensorProto.UINT4, onnx.TensorProto.INT2, onnx.TensorProto.UINT2]
)
def test_casts_to_integers_of_few_bits(to, tmp_path):
    body = " ".join(f"q{x} = Cast <to = {to}> ({x}) y{x} = Cast <to = 6> (q{x})" for x in "abcf")
    limits = ml_dtypes.iinfo(onnx.helper.tensor_dtype_to_np_dtype(to))
    whole, fractions = np.arange(-300, 301), np.arange(limits.min - 0.25, limits.max + 0.5, 0.25, np.float32)
    inputs = {"a": whole + (1 << 40), "b": np.int16(whole), "c": np.uint8(whole), "f": fractions}
    check(body, "ya, yb, yc, yf", inputs | {"f": fractions[fractions % 1 != 0.5]}, opset=25)

    model = build(body, "yf", {name: (x.dtype, x.shape) for name, x in inputs.items()}, opset=25)
    inside, outside = runs_of(tmp_path, model, inputs, inputs | {"f": fractions * 100})
    np.testing.assert_array_equal(inside["yf"], np.rint(fractions))
    np.testing.assert_array_equal(outside["yf"], np.clip(fractions * 100, limits.min, limits.max))


@pytest.mark.parametrize("dtype", [ml_dtypes.int4, ml_dtypes.uint4])
def test_four_bit_weights_and_activations(dtype):
    body = """v = DequantizeLinear <axis = 0, block_size = 16> (w, scales, zeros) y = MatMul (x, v)
              q = QuantizeLinear (x, scale, zero) back = DequantizeLinear (q, scale, zero)"""
    w, zeros = (RANDOM.integers(0, 16, shape, np.uint8).view(dtype) for shape in [(33, 7), (3, 7)])
    weights = {"w": w, "zeros": zeros, "scales": normal(3, 7), "scale": np.float32(0.3), "zero": dtype(3)}
    check(body, "y, back", {"x": normal(1, 33)}, {"x": normal(4, 33)}, weights=weights)
