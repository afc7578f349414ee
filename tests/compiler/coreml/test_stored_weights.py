"""Compressed weights stay so in Core ML. coremltools writes the sources and reads the results."""

import numpy as np
import pytest
import torch
from frontends.coreml.packages import ct, floats, mb, save_program, types
from support.cli import assert_agrees, pippin, pippin_json, psnr, run
from support.lowering import compile_package
from torch.nn import functional as F

from coremltools.optimize import coreml as optimize  # isort: skip

ROWS, COLUMNS = 128, 256
X = floats(3, COLUMNS)
AFFINE, BLOCKS = "constexpr_affine_dequantize", "constexpr_blockwise_shift_scale"
PALETTE = "constexpr_lut_to_dense"
GROWS, COMPUTED = "weights grow to", "ordinary operations expand them"


def codes(name, *shape, seed=0):
    """Random integers of a MIL type, such as "int4"."""
    dtype = types.string_to_builtin(name)
    limits = types.type_mapping.builtin_to_range(dtype)
    values = np.random.default_rng([seed, *shape]).integers(limits.low, limits.high + 1, shape)
    return values.astype(types.nptype_from_builtin(dtype))


def scales(*shape):
    return floats(*shape, low=0.01, high=0.03)


def scaled(name, counts, offset=None, shape=(ROWS, COLUMNS)):
    offsets = {
        None: None,
        "codes": codes(name, *counts, seed=1),
        "floats": floats(*counts, low=2, high=5),
    }
    return lambda: mb.constexpr_blockwise_shift_scale(
        data=codes(name, *shape), scale=scales(*counts), offset=offsets[offset]
    )


def palettized(bits, groups=(1, 1), width=1, shape=(ROWS, COLUMNS), table=floats):
    """A vector lies along the first axis."""
    return lambda: mb.constexpr_lut_to_dense(
        indices=codes(f"uint{bits}", shape[0] // width, *shape[1:]),
        lut=table(*groups, 2**bits, width),
        vector_axis=0 if width > 1 else None,
    )


def then_scaled(palette, counts, offset=None):
    return lambda: mb.constexpr_blockwise_shift_scale(
        data=palette(), scale=scales(*counts), offset=offset
    )


def byte_table(*shape):
    return codes("int8", *shape)


# A weight; what expands it from iOS 18; and before that what does, or else the note about it.
FORMS = {
    "int8 by row": (scaled("int8", (ROWS, 1)), [BLOCKS], AFFINE),
    "uint8 by column": (scaled("uint8", (1, COLUMNS), "codes"), [BLOCKS], AFFINE),
    "uint8 with float offsets": (scaled("uint8", (ROWS, 1), "floats"), [BLOCKS], AFFINE),
    "int4 with one scale": (scaled("int4", (1, 1), "codes"), [BLOCKS], PALETTE),
    "int4 by row": (scaled("int4", (ROWS, 1), "codes"), [BLOCKS], GROWS),
    "int4 blocks": (scaled("int4", (ROWS, 8)), [BLOCKS], COMPUTED),
    "uint4 blocks": (scaled("uint4", (ROWS, 8), "codes"), [BLOCKS], COMPUTED),
    "int8 tiles": (scaled("int8", (4, 8), "floats"), [BLOCKS], COMPUTED),
    **{f"palette of {n} bits": (palettized(n), [PALETTE], PALETTE) for n in [1, 2, 4, 6, 8]},
    "palette of 3 bits": (palettized(3), [PALETTE], GROWS),
    "grouped palettes": (palettized(4, (8, 2)), [PALETTE], COMPUTED),
    "vector palettes": (palettized(6, (2, 1), 2), [PALETTE], COMPUTED),
    "table of bytes": (then_scaled(palettized(4, table=byte_table), (1, 1)), [PALETTE], PALETTE),
    "palette scaled by row": (
        then_scaled(palettized(4), (ROWS, 1)),
        [PALETTE, BLOCKS],
        COMPUTED,
    ),
    "table of bytes shifted by row": (
        then_scaled(palettized(4, table=byte_table), (ROWS, 1), codes("int8", ROWS, 1)),
        [PALETTE, BLOCKS],
        COMPUTED,
    ),
}


def size_of(path):
    files = [path] if path.is_file() else path.rglob("weight.bin")
    return sum(file.stat().st_size for file in files)


def source(folder, weight, layer=lambda x, w: mb.linear(x=x, weight=w), x=X):
    """A package of one layer, and the values that coremltools gives its weight."""
    values = []

    def build(x):
        w = weight()
        values.append(w.op.materialized_val_inference())
        return mb.identity(x=layer(x, w), name="y")

    placeholder = mb.placeholder(x.shape, types.int32 if x.dtype.kind == "i" else types.fp32)
    return save_program(folder / "in.mlpackage", build, {"x": placeholder}, 18), values[0]


def expansions(package):
    return [name for name in package.types if name.startswith("constexpr_")]


def decompressed(path):
    """The largest weight, as coremltools expands it."""
    model = optimize.decompress_weights(ct.models.MLModel(str(path), skip_model_load=True))
    weights = optimize.get_weights_metadata(model, weight_threshold=0).values()
    return max((weight.val for weight in weights), key=np.size)


@pytest.mark.parametrize("form", FORMS)
def test_a_package_keeps_its_weights_and_its_size(tmp_path, form):
    weight, expected, _ = FORMS[form]
    path, w = source(tmp_path, weight)
    package = compile_package(path, tmp_path / "out.mlpackage")
    assert package.types == [*expected, "linear"]
    assert size_of(package.path) < size_of(path) + 1024
    np.testing.assert_allclose(decompressed(package.path), w, rtol=1e-6)
    assert_agrees(run(package.path, {"x": X}), {"y": X @ w.T})


@pytest.mark.parametrize("form", FORMS)
def test_an_older_target_keeps_the_size_or_says_why_not(tmp_path, form):
    weight, _, expected = FORMS[form]
    path, w = source(tmp_path, weight)
    package = compile_package(path, tmp_path / "out.mlpackage", "--min-os", "ios16")
    if expected.startswith("constexpr_"):
        assert package.types == [expected, "linear"]
        assert "ios18" not in package.notes
        np.testing.assert_allclose(decompressed(package.path), w, rtol=1e-6)
    else:
        assert expected in package.notes
        assert "--min-os ios18" in package.notes
    growth = 2 if expected == GROWS else 1
    assert size_of(package.path) < growth * size_of(path) + 1024
    assert_agrees(run(package.path, {"x": X}), {"y": X @ w.T})


@pytest.mark.parametrize("target", ["ios17", "ios18"])
@pytest.mark.parametrize(
    "form", ["int8 by row", "int4 blocks", "palette of 6 bits", "palette scaled by row"]
)
def test_a_program_holds_each_weight_once(tmp_path, form, target):
    path, w = source(tmp_path, FORMS[form][0])
    program = tmp_path / "out.pippin"
    options = ["--min-os", target, "--keep-small-partitions"]
    report = pippin_json("compile", path, "-o", program, *options)
    assert [part["backend"] for part in report["partitions"]] == ["coreml"]
    assert size_of(program) < size_of(path) + 12000
    for how in [[], ["--simulate", "--strict"]]:
        assert_agrees(run(program, {"x": X}, *how), {"y": X @ w.T})


def test_a_quantized_table_becomes_a_palette_of_floats(tmp_path):
    table, indices = codes("int8", 1, 1, 16, 1), codes("uint4", ROWS, COLUMNS)

    def build(x):
        lut = mb.constexpr_blockwise_shift_scale(data=table, scale=np.float32([[[[0.5]]]]))
        weight = mb.constexpr_lut_to_dense(indices=indices, lut=lut)
        return mb.linear(x=x, weight=weight, name="y")

    path = save_program(tmp_path / "in.mlpackage", build, {"x": mb.placeholder(X.shape)}, 18)
    package = compile_package(path, tmp_path / "out.mlpackage")
    assert package.types == [PALETTE, "linear"]
    np.testing.assert_array_equal(decompressed(package.path), table.ravel()[indices] * 0.5)


def test_ios_15_expands_weights_and_says_so(tmp_path):
    path, w = source(tmp_path, palettized(4))
    package = compile_package(path, tmp_path / "out.mlpackage", "--min-os", "ios15")
    assert "4-bit weights grow to 32 bits" in package.notes
    assert_agrees(run(package.path, {"x": X}), {"y": X @ w.T})


KERNEL = (16, 16, 3, 3)
IMAGE, WORDS = floats(1, 16, 5, 5), np.int32([[5, 0, 127]])
LAYERS = {
    "conv": (KERNEL, IMAGE, lambda x, w: mb.conv(x=x, weight=w), F.conv2d),
    "conv_transpose": (
        KERNEL,
        IMAGE,
        lambda x, w: mb.conv_transpose(x=x, weight=w),
        F.conv_transpose2d,
    ),
    "linear": ((COLUMNS, ROWS), X, lambda x, w: mb.matmul(x=x, y=w), torch.matmul),
    "gather": ((ROWS, COLUMNS), WORDS, lambda x, w: mb.gather(x=w, indices=x), F.embedding),
}


@pytest.mark.parametrize("target", ["ios17", "ios18"])
@pytest.mark.parametrize("form", ["blocks", "palette", "vectors"])
@pytest.mark.parametrize("name", LAYERS)
def test_every_layer_takes_them_in_fp16(tmp_path, name, form, target):
    shape, x, layer, twin = LAYERS[name]
    ones = (1,) * (len(shape) - 2)
    weight = {
        "blocks": scaled("uint4", (shape[0], 2, *ones), "codes", shape),
        "palette": palettized(6, (1, 1, *ones), shape=shape),
        "vectors": palettized(2, (2, 4, *ones), 2, shape),
    }[form]
    path, w = source(tmp_path, weight, layer, x)
    options = ["--min-os", target, "--precision", "fp16"]
    package = compile_package(path, tmp_path / "out.mlpackage", *options)
    if target == "ios18" or form == "palette":
        (expansion,) = expansions(package)
        assert package.only(expansion).name in package.only(name).inputs.values()
    assert size_of(package.path) < size_of(path) + 1024
    expected = twin(torch.from_numpy(x), torch.from_numpy(w)).numpy()
    assert psnr(run(package.path, {"x": x})["y"], expected) > 55


@pytest.mark.parametrize("scale", [1e-8, 1e3])
def test_scales_that_fp16_would_spoil_stay_in_fp32(graph, scale):
    text = "(float[3,256] x) => (y) { w = DequantizeLinear(q, scale) y = MatMul(x, w) }"
    model = graph(text, q=codes("int8", COLUMNS, ROWS), scale=scale)
    package = model.lowered(precision="fp16")
    assert package.only(AFFINE).dtype == "FLOAT32"


def test_a_program_keeps_the_digits_of_its_scales(graph):
    text = """(float[3,8] x) => (y) { w = DequantizeLinear(q, scales) y = MatMul(x, w) }"""
    model = graph(text, q=codes("int8", 8, 2048), scales=scales(2048))
    path = model.new_path(".pippin")
    pippin("compile", model.path, "-o", path, "--precision", "fp16", "--keep-small-partitions")
    model.compare(path, {}, "fp32")


@pytest.mark.parametrize("target", ["ios16", "ios18"])
@pytest.mark.parametrize("rows", [72, 67], ids=["blocks_of_8", "prime"])
def test_a_short_last_block(graph, rows, target):
    text = f"""(float[3,{rows}] x) => (y) {{
        w = DequantizeLinear<axis=0, block_size=32>(q, scales, zeros) y = MatMul(x, w) }}"""
    model = graph(
        text, q=codes("uint8", rows, ROWS), scales=scales(3, ROWS), zeros=codes("uint8", 3, ROWS)
    )
    package = model.lowered(target=target)
    if (rows, target) == (72, "ios18"):
        assert package.types == [BLOCKS, "linear"]
        assert "blocks of 8 rather than 32" in package.notes
    else:
        assert COMPUTED in package.notes
    assert size_of(package.path) < 2 * rows * ROWS


@pytest.mark.parametrize("columns", [8, 7])
def test_blocks_of_an_input(graph, columns):
    text = f"""(int8[3,{columns}] q) => (y) {{
        y = DequantizeLinear<axis=1, block_size=4>(q, scales, zeros) }}"""
    graph(text, scales=scales(3, 2), zeros=codes("int8", 3, 2)).lowered()


@pytest.mark.parametrize("target", ["ios16", "ios18"])
def test_a_table_that_is_dequantized_after_its_gather_stays_in_bytes(graph, target):
    text = "(int64[2,5] i) => (y) { g = Gather(q, i) y = DequantizeLinear(g, scale, zero) }"
    model = graph(text, q=codes("uint8", ROWS, COLUMNS), scale=0.01, zero=np.uint8(100))
    assert model.lowered(target=target).size < 1.5 * ROWS * COLUMNS


def test_an_older_target_scales_only_the_rows_that_it_gathers(tmp_path):
    path, _ = source(tmp_path, FORMS["uint4 blocks"][0], LAYERS["gather"][2], WORDS)
    package = compile_package(path, tmp_path / "out.mlpackage", "--min-os", "ios17")
    assert np.prod(package.only("mul").shape) == WORDS.size * COLUMNS


def compressed_by(compress, config, **options):
    return lambda model: compress(model, optimize.OptimizationConfig(config), **options)


PRUNE = compressed_by(optimize.prune_weights, optimize.OpMagnitudePrunerConfig(0.75))


def then_quantized(**options):
    config = optimize.OpLinearQuantizerConfig(**options)
    return compressed_by(optimize.linear_quantize_weights, config, joint_compression=True)


def then_palettized(bits):
    config = optimize.OpPalettizerConfig(mode="uniform", nbits=bits)
    return compressed_by(optimize.palettize_weights, config, joint_compression=True)


@pytest.mark.parametrize(
    ("ios", "steps"),
    [
        (16, [PRUNE]),
        (18, [PRUNE]),
        (18, [PRUNE, then_quantized()]),
        (18, [PRUNE, then_quantized(mode="linear", dtype="uint4", granularity="per_block")]),
        (18, [PRUNE, then_palettized(4)]),
        (18, [PRUNE, then_palettized(6)]),
    ],
)
def test_a_sparse_package_stays_sparse(tmp_path, ios, steps):
    def build(x):
        return mb.linear(x=x, weight=floats(ROWS, COLUMNS), name="y")

    dense = save_program(tmp_path / "dense.mlpackage", build, {"x": mb.placeholder(X.shape)}, ios)
    model = ct.models.MLModel(str(dense), skip_model_load=True)
    for step in steps:
        model = step(model)
    path = tmp_path / "in.mlpackage"
    model.save(str(path))
    package = compile_package(path, tmp_path / "out.mlpackage")
    assert size_of(package.path) < size_of(path) + 1024
    w = decompressed(path)
    np.testing.assert_array_equal(decompressed(package.path), w)
    assert_agrees(run(package.path, {"x": X}), {"y": X @ w.T})
    assert "with their zeros" in pippin("compile", path, "-o", tmp_path / "out.pippin").stderr
