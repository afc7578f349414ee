"""The default precision's rules. Each model is compiled without samples, and then given data that
is far from the seeded inputs of its trial run."""

import numpy as np
import pytest
from support.cli import pippin, pippin_json, psnr, run
from support.lowering import assert_close_in_fp16, compile_package
from support.onnx_models import floats, onnx_runtime

WIDTH = 64
WEIGHT = floats(WIDTH, WIDTH) / 8
ROWS = f"float[4,{WIDTH}] x"
LOUD = floats(4, WIDTH) * 3000


def default_package(model, *options, **inputs):
    """The package, which must agree with ONNX Runtime without help from the trial run."""
    package = compile_package(model.path, model.new_path(".mlpackage"), *options)
    assert "trial run keeps" not in package.notes
    package.results = run(package.path, inputs)
    package.expected = onnx_runtime(model.path, inputs)
    assert_close_in_fp16(package.results, package.expected)
    return package


def layer_types(package):
    return [op.dtype for op in package.operations if op.type in ("linear", "conv")]


@pytest.mark.parametrize(
    "body",
    [
        "s = Mul(h, h) m = ReduceMean(s, last) r = Sqrt(m) z = Div(h, r)",
        "z = LpNormalization(h)",
        "r = ReduceL2(h, last) z = Div(h, r)",
        "c = Pow(h, three) a = Abs(c) z = Log(a)",
        "g = Transpose<perm=[1,0]>(h) m = MatMul(h, g) n = Div(m, big) z = MatMul(n, tall)",
        "a = Abs(h) o = Relu(h) p = Mul(a, o) q = Mul(a, a) z = Div(p, q)",
    ],
    ids=["rms", "l2", "distance", "cube", "gram", "ratio_of_areas"],
)
def test_large_values_between_layers(graph, body):
    text = f"""({ROWS}) => (y) {{ t = MatMul(x, w) u = Relu(t) h = MatMul(u, w) {body}
        y = MatMul(z, w) }}"""
    constants = {"last": [-1], "three": 3.0, "big": 40000.0, "tall": floats(4, WIDTH) / 8}
    model = graph(text, w=WEIGHT, **constants)
    package = default_package(model, x=LOUD / 2)
    assert layer_types(package)[:2] == ["FLOAT16", "FLOAT16"]
    assert "kept in fp32" in package.notes


def test_small_values_survive_their_squares(graph):
    text = f"({ROWS}) => (y) {{ t = MatMul(x, w) h = MatMul(t, w) y = LpNormalization(h) }}"
    default_package(graph(text, w=WEIGHT), x=floats(4, WIDTH) * 2e-4)


def test_a_long_sum_that_is_scaled_down_again(graph):
    text = """(float[1,2000,8] x) => (y) { t = MatMul(x, w) a = Abs(t) s = ReduceSum(a, rows)
        y = Div(s, n) }"""
    default_package(graph(text, w=floats(8, 8), rows=[1], n=2000.0), x=floats(1, 2000, 8) * 100)


@pytest.mark.parametrize(
    "gate", ["s = Sigmoid(h) z = Mul(h, s)", "g = MatMul(x, v) z = Mul(h, g)", "z = Mul(h, h)"]
)
def test_a_product_that_only_feeds_a_layer_stays_in_fp16(graph, gate):
    text = f"({ROWS}) => (y) {{ h = MatMul(x, w) {gate} y = MatMul(z, w) }}"
    package = default_package(graph(text, w=WEIGHT, v=WEIGHT.T.copy()), x=floats(4, WIDTH))
    assert {op.dtype for op in package.operations if op.type != "cast"} == {"FLOAT16"}


def test_a_mel_spectrum_of_16_bit_samples(graph):
    turns = np.outer(np.arange(16), np.arange(128))[:, None] * (2 * np.pi / 128)
    text = """(float[1,1,512] x) => (y) {
        re = Conv<strides=[64]>(x, cos) im = Conv<strides=[64]>(x, sin)
        a = Mul(re, re) b = Mul(im, im) power = Add(a, b)
        mel = Conv(power, filters) level = Log(mel) y = Conv(level, head) }"""
    model = graph(
        text,
        cos=np.cos(turns).astype(np.float32),
        sin=np.sin(turns).astype(np.float32),
        filters=np.abs(floats(8, 16, 1)),
        head=floats(4, 8, 1),
    )
    package = default_package(model, x=floats(1, 1, 512) * 12000)
    assert layer_types(package) == ["FLOAT32"] * 3 + ["FLOAT16"]


def test_features_are_standardized_before_they_are_rounded(graph):
    mean, spread = np.float32([250000, 51.5, 0, 0, 0]), np.float32([90000, 0.01, 1, 1, 1])
    text = "(float[3,5] x) => (y) { c = Sub(x, mean) z = Div(c, spread) y = MatMul(z, w) }"
    model = graph(text, mean=mean, spread=spread, w=floats(5, WIDTH))
    package = default_package(model, x=floats(3, 5) * spread + mean)
    assert layer_types(package) == ["FLOAT16"]


def test_a_features_scale_may_be_folded_into_the_first_layer(graph):
    spread = np.float32([2e6, 1, 1, 1, 1, 1])
    model = graph("(float[3,6] x) => (y) { y = MatMul(x, w) }", w=floats(6, 8) / spread[:, None])
    default_package(model, x=floats(3, 6) * spread)


@pytest.mark.parametrize("last", ["t = MatMul(h, w)", "m = MatMul(h, w) t = Tanh(m)"])
def test_an_output_keeps_its_digits_beside_a_large_offset(graph, last):
    text = f"""({ROWS}) => (y) {{ m0 = MatMul(x, w) h = Relu(m0) {last} s = Mul(t, spread)
        y = Add(s, mean) }}"""
    package = default_package(graph(text, w=WEIGHT, spread=0.02, mean=151.2), x=floats(4, WIDTH))
    assert psnr(package.results["y"] - 151.2, package.expected["y"] - 151.2) > 35


@pytest.mark.parametrize("ending", [".mlpackage", ".pippin"])
@pytest.mark.parametrize("precision", ["auto", "fp16"])
def test_a_small_scale_that_is_folded_into_weights(graph, ending, precision):
    text = f"({ROWS}) => (y) {{ t = MatMul(x, w) y = Div(t, full) }}"
    model = graph(text, w=WEIGHT / 64, full=32768.0)
    path = model.new_path(ending)
    pippin("compile", model.path, "-o", path, "--precision", precision)
    assert psnr(run(path, {"x": LOUD})["y"], onnx_runtime(model.path, {"x": LOUD})["y"]) > 60


def test_a_small_scale_stays_out_of_fp16_weights(graph):
    text = f"(float16[4,{WIDTH}] x) => (y) {{ t = MatMul(x, w) y = Div(t, full) }}"
    model = graph(text, w=(WEIGHT / 64).astype(np.float16), full=np.float16(32768))
    inputs = {"x": LOUD.astype(np.float16)}
    assert psnr(run(model.path, inputs)["y"], onnx_runtime(model.path, inputs)["y"]) > 55


@pytest.mark.parametrize("ending", [".mlpackage", ".pippin"])
def test_a_table_of_ids_is_exact(graph, ending):
    table = np.arange(30001, 33001, dtype=np.float32)
    model = graph("(int64[3] at) => (y) { y = Gather(table, at) }", table=table)
    path = model.new_path(ending)
    pippin("compile", model.path, "-o", path)
    assert run(path, {"at": np.array([0, 2, 2998])})["y"].tolist() == [30001, 30003, 32999]


@pytest.mark.parametrize(
    "angles",
    [
        "p = Cast<to=1>(at) c = Unsqueeze(p, last) a = Mul(c, rates)",
        "p = Cast<to=1>(at) c = Unsqueeze(p, last) r = Unsqueeze(rates, first) a = MatMul(c, r)",
        "a = Gather(table, at)",
    ],
    ids=["product", "outer_product", "table"],
)
def test_angles_from_positions(graph, angles):
    rates = (10000 ** -np.linspace(0, 1, WIDTH)).astype(np.float32)
    text = f"""({ROWS}, int16[4] position) => (y) {{ at = Cast<to=7>(position) {angles}
        k = Cos(a) h = MatMul(x, w) y = Mul(h, k) }}"""
    table = np.arange(2000, dtype=np.float32)[:, None] * rates
    model = graph(text, w=WEIGHT, rates=rates, table=table, first=[0], last=[-1])
    position = np.int16([3, 777, 1501, 1999])
    package = default_package(model, x=floats(4, WIDTH), position=position)
    assert psnr(package.results["y"], package.expected["y"]) > 60


def test_a_count_of_a_layers_results_is_exact(graph):
    text = """(float[4099,8] x) => (y) { h = MatMul(x, w) on = Greater(h, floor)
        ones = Cast<to=1>(on) y = ReduceSum(ones, rows) }"""
    package = default_package(graph(text, w=floats(8, 2), floor=-1e3, rows=[0]), x=floats(4099, 8))
    assert package.results["y"].tolist() == [[4099, 4099]]


def test_an_index_is_exact_beside_a_score(graph):
    text = """(float[1,8] x) => (y) { h = MatMul(x, w) best = ReduceMax(h, last)
        at = ArgMax<axis=1>(h) id = Cast<to=1>(at) y = Concat<axis=1>(best, id) }"""
    weight = floats(8, 9000)
    weight[:, 8191] = 9
    package = default_package(graph(text, w=weight, last=[1]), x=np.ones((1, 8), np.float32))
    assert package.results["y"][0, 1] == 8191


def test_state_that_is_handed_back_does_not_drift(graph):
    text = f"""({ROWS}, float[4,{WIDTH}] total) => (y) {{ h = MatMul(x, w) s = Sigmoid(h)
        y = Add(total, s) }}"""
    total = np.full((4, WIDTH), 10001, np.float32)
    package = default_package(graph(text, w=WEIGHT), x=floats(4, WIDTH), total=total)
    np.testing.assert_allclose(package.results["y"], package.expected["y"], atol=0.01)


@pytest.mark.parametrize(
    "bias",
    [
        "b = Mul(mask, lowest) s = Add(h, b)",
        "b = Mul(mask, fill) s1 = Add(h, b) s2 = Add(s1, b) s = Add(s2, b)",
        "b = Mul(given, open) s = Add(h, b)",
    ],
    ids=["one", "piled", "lowest_float_times_zero"],
)
def test_masks_give_no_nan(graph, bias):
    text = f"""({ROWS}, float[4,{WIDTH}] mask, float[4,{WIDTH}] given) => (y) {{ h = MatMul(x, w)
        {bias} y = Softmax(s) }}"""
    lowest = np.finfo(np.float32).min
    mask = (floats(4, WIDTH, seed=1) > 0).astype(np.float32)
    mask[0] = 1
    model = graph(text, w=WEIGHT, fill=-1e9, lowest=lowest, open=1 - np.eye(4, WIDTH, dtype="f"))
    inputs = {"x": floats(4, WIDTH) / 4, "mask": mask, "given": mask * lowest}
    default_package(model, **inputs)


def test_what_the_source_widens_stays_wide(graph):
    text = f"""(float16[4,{WIDTH}] x) => (y) {{ h = MatMul(x, w) wide = Cast<to=1>(h)
        up = Add(wide, offset) r = Relu(up) down = Sub(r, offset) z = Cast<to=10>(down)
        y = MatMul(z, w) }}"""
    model = graph(text, w=WEIGHT.astype(np.float16), offset=1000.0)
    package = default_package(model, x=floats(4, WIDTH, dtype=np.float16))
    assert package.only("relu").dtype == "FLOAT32"
    assert layer_types(package) == ["FLOAT16", "FLOAT16"]


@pytest.mark.parametrize(
    "product",
    [
        """q, q_scale, q_zero = DynamicQuantizeLinear(x) both = Mul(q_scale, scale)
           sums = MatMulInteger(q, w, q_zero, zero) f = Cast<to=1>(sums) y = Mul(f, both)""",
        """ints = DequantizeLinear(w, one, zero) sums = MatMul(x, ints) t = Mul(sums, scale)
        y = Abs(t)""",
    ],
    ids=["dynamic", "weight_only"],
)
def test_integer_sums_before_their_scale(graph, product):
    # With larger weights, ONNX Runtime's own sums saturate on AVX2.
    weight = np.random.default_rng(0).integers(-63, 64, (512, 8), dtype=np.int8)
    text = f"(float[4,512] x) => (y) {{ {product} }}"
    model = graph(text, w=weight, scale=0.001, one=1.0, zero=np.int8(0))
    default_package(model, x=floats(4, 512) * 100)


def test_a_plan_spans_the_partitions_of_a_program(graph):
    """The squares are made in one partition, and their root is taken in another."""
    text = f"""({ROWS}) => (y) {{ t = MatMul(x, w) h = MatMul(t, w) s = Mul(h, h) a = Abs(s)
        m = ReduceMean(a, last) r = Sqrt(m) z = Div(h, r) y = MatMul(z, w) }}"""
    model = graph(text, w=WEIGHT, last=[-1])
    path = model.new_path(".pippin")
    cut = ["--cpu-ops", "Abs", "--keep-small-partitions"]
    result = pippin_json("compile", model.path, "-o", path, *cut)
    assert [part["backend"] for part in result["partitions"]] == ["coreml", "cpu", "coreml"]
    assert result["precision"]["fp32_layers"] == []
    model.compare(path, {"x": LOUD}, "fp16", "--simulate", "--strict")


@pytest.mark.parametrize("precision", ["auto", "fp16", "fp32"])
def test_a_package_that_is_compiled_again_keeps_each_layers_type(graph, precision):
    text = f"""({ROWS}) => (y) {{ t = MatMul(x, w) h = MatMul(t, w) s = Mul(h, h)
        m = ReduceMean(s, last) r = Sqrt(m) z = Div(h, r) y = MatMul(z, w) }}"""
    model = graph(text, w=WEIGHT, last=[-1])
    first = compile_package(model.path, model.new_path(".mlpackage"), "--precision", precision)
    again = compile_package(first.path, model.new_path(".mlpackage"))

    def types(package):
        return [(op.type, op.dtype) for op in package.operations if op.type != "cast"]

    assert types(again) == types(first)


@pytest.mark.parametrize("step", ["one", "layer"])
def test_a_counter_in_a_programs_state_passes_2048(step):
    import torch

    import pippin as api

    class Counts(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.layer = torch.nn.Linear(8, 8)
            self.register_buffer("count", torch.full((8,), 2046.0))

        def forward(self, x):
            y = self.layer(x)
            self.count += 1 if step == "one" else torch.sigmoid(y.abs() + 20)
            return y, self.count.clone()

    x = torch.ones(8)
    model = api.compile(Counts(), x, simulate=True, require_full=True)
    assert [model(x)[1][0].item() for _ in range(5)] == [2047, 2048, 2049, 2050, 2051]
    assert [place.ran_on for place in model.placements] == ["coreml"]
