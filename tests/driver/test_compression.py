"""Compressed weights and activations, in packages and programs, against ONNX Runtime's floats."""

import os
import pty
import re
import subprocess

import numpy as np
import pytest
from PIL import Image
from support.cli import PIPPIN, ROOT, pippin, pippin_json, psnr, refusal, run
from support.lowering import Graph, Package
from support.onnx_models import floats, onnx_runtime

FRUIT = ROOT / "examples" / "fruit.onnx"
ENDINGS = [".mlpackage", ".pippin"]
ANY = ["--min-psnr", 0]
CPU = ["--backend", "cpu"]


def blocks(folder, batch=1):
    """A stem, a residual block and a classifier."""
    text = f"""(float[{batch},32,12,12] x) => (y) {{
        a = Conv<pads=[1,1,1,1]>(x, first, bias) r = Relu(a)
        p = MaxPool<kernel_shape=[2,2], strides=[2,2]>(r)
        b = Conv<pads=[1,1,1,1], group=64>(p, depthwise) c = Conv(b, second) s = Add(c, p)
        t = Relu(s) g = GlobalAveragePool(t) f = Flatten(g) y = MatMul(f, last) }}"""
    weights = {
        "first": floats(64, 32, 3, 3) / 17,
        "bias": floats(64),
        "depthwise": floats(64, 1, 3, 3) / 3,
        "second": floats(64, 64, 1, 1) / 8,
        "last": floats(64, 48) / 8,
    }
    return Graph(folder, text, **weights)


def pictures(count, seed=0):
    """Neighbours and channels move together, as those of real pictures do."""
    coarse = floats(count, 4, 4, 4, seed=seed).repeat(3, 2).repeat(3, 3)
    mixed = np.einsum("oc,nchw->nohw", floats(32, 4) / 2, coarse)
    return mixed + floats(count, 32, 12, 12, seed=seed) / 8 + np.float32(0.5)


def saved(folder, name="data.npz", **arrays):
    np.savez(folder / name, **arrays)
    return folder / name


def compiled(model, ending, *options):
    path = model.new_path(ending)
    return path, pippin_json("compile", model.path, "-o", path, *options)


def accuracy(model, path, x, *options):
    return psnr(run(path, {"x": x}, *options)["y"], onnx_runtime(model.path, {"x": x})["y"])


def formats(report, kind="weights"):
    return {layer["name"]: layer["format"] for layer in report[kind]["layers"]}


def product(folder, weight, rows=16):
    text = f"(float[{rows},{len(weight)}] x) => (y) {{ y = MatMul(x, w) }}"
    return Graph(folder, text, w=weight)


def stored_weight(path, size):
    """What a package makes of a product's weight, read out with the identity."""
    return run(path, {"x": np.eye(size, dtype=np.float32)})["y"]


@pytest.mark.parametrize("ending", ENDINGS)
@pytest.mark.parametrize(
    ("weights", "bits", "least_psnr"),
    [
        ("int8", 8, 48),
        ("int4", 4.5, 28),
        ("palette4", 4, 27),
        ("palette6", 6, 39),
        ("palette8", 8, 50),
    ],
)
def test_each_format_has_its_size_and_accuracy(tmp_path, ending, weights, bits, least_psnr):
    model, x = product(tmp_path, floats(512, 256)), floats(16, 512)
    options = ["--weights", weights, "--min-os", "ios18", "-i", saved(tmp_path, x=x), *ANY]
    path, report = compiled(model, ending, *options)
    codes = 512 * 256 * bits / 8
    assert codes <= report["weights"]["bytes_after"] < report["bytes"] < 1.04 * codes + 6000
    figures = [accuracy(model, path, x), accuracy(model, path, x, "--simulate")]
    assert min(figures) > least_psnr
    assert report["weights"]["psnr_db"] == pytest.approx(min(figures), abs=0.1)
    if ending == ".mlpackage":
        assert [op.startswith("constexpr_") for op in Package(path).types] == [True, False]


def test_only_core_ml_needs_a_newer_os(tmp_path):
    model = product(tmp_path, floats(64, 64))
    command = ["compile", model.path, "-o", tmp_path / "m.pippin", *ANY]
    assert "--min-os ios18" in refusal(*command, "--weights", "int4")
    calibrated = ["--activations", "int8", "--calibrate", saved(tmp_path, x=floats(16, 64))]
    assert "--min-os ios17" in refusal(*command, *calibrated, "--min-os", "ios16")
    pippin(*command, "--weights", "int4", *calibrated, "--min-os", "ios15", *CPU)


def test_the_pass_gives_a_layer_its_weight_directly(tmp_path):
    model, passes = product(tmp_path, floats(64, 96)), tmp_path / "passes"
    compiled(model, ".pippin", "--weights", "int4", *CPU, *ANY, "--dump-passes", passes)
    (dump,) = passes.glob("*-compress.ir")
    for text in (
        dump.read_text(),
        pippin("inspect", model.path, "--ir", "--weights", "int4", *CPU, *ANY).stdout,
    ):
        assert "i4[96,64]" in text and "block=[1,32]" in text and "may_round_input=true" in text
        assert "transpose" not in text and "reshape" not in text


def test_scales_are_searched_for(tmp_path):
    weight = floats(128, 64)
    model = product(tmp_path, weight, 128)
    path, _ = compiled(model, ".mlpackage", "--weights", "int4", "--min-os", "ios18", *ANY)
    runs = weight.reshape(4, 32, 64)
    scales = np.abs(runs).max(1, keepdims=True) / 7
    from_peaks = (np.round(runs / scales) * scales).reshape(weight.shape)
    assert psnr(stored_weight(path, 128), weight) > psnr(from_peaks, weight) + 0.8


def test_a_palette_is_as_good_as_k_means(tmp_path):
    from sklearn.cluster import KMeans

    weight = floats(64, 64) ** 3
    model = product(tmp_path, weight, 64)
    path, _ = compiled(model, ".mlpackage", "--weights", "palette4", *ANY)
    clusters = KMeans(16, n_init=10, random_state=0).fit(weight.reshape(-1, 1))
    theirs = clusters.cluster_centers_[clusters.labels_].reshape(weight.shape)
    ours = stored_weight(path, 64)
    assert len(np.unique(ours)) == 16 and psnr(ours, weight) > psnr(theirs, weight) - 0.02


@pytest.mark.parametrize("weights", ["int8", "int4", "palette4", "palette8"])
def test_weights_with_few_values_or_none_are_kept(tmp_path, weights):
    weight = np.sign(floats(64, 64)) * np.float32(127 * 7 / 256)
    weight[:, :16] = 0
    model = product(tmp_path, weight, 64)
    path, _ = compiled(model, ".mlpackage", "--weights", weights, "--min-os", "ios18")
    np.testing.assert_allclose(stored_weight(path, 64), weight, rtol=2e-3)


@pytest.mark.parametrize("factor", [1e-7, 1e6])
def test_a_weight_beyond_fp16_stays_as_it_is(tmp_path, factor):
    model = product(tmp_path, floats(64, 64) * np.float32(factor))
    path, report = compiled(model, ".pippin", "--weights", "int8", *CPU)
    assert report["weights"]["count"] == 0 and accuracy(model, path, floats(16, 64)) > 100


def test_a_compressed_weight_stays_as_it_is(tmp_path):
    model, x = product(tmp_path, floats(64, 64)), {"x": floats(16, 64)}
    first, _ = compiled(model, ".mlpackage", "--weights", "int8")
    again = tmp_path / "again.mlpackage"
    assert (
        pippin_json("compile", first, "-o", again, "--weights", "palette4")["weights"]["count"] == 0
    )
    np.testing.assert_array_equal(run(again, x)["y"], run(first, x)["y"])


@pytest.mark.parametrize("ending", ENDINGS)
def test_a_table_that_is_also_a_layer_is_stored_once(tmp_path, ending):
    text = "(int64[16] x) => (y) { e = Gather(table, x) y = Gemm<transB=1>(e, table) }"
    model = Graph(tmp_path, text, table=floats(1000, 64))
    path, report = compiled(model, ending, "--weights", "int8")
    assert report["weights"]["count"] == 1 and report["bytes"] < 80_000
    assert accuracy(model, path, np.arange(16) * 60) > 50


def test_a_weight_inside_a_branch_is_compressed(tmp_path):
    text = """(float[16,128] x) => (y) { m = ReduceMax<keepdims=0>(x) c = Greater(m, zero)
        y = If(c)<then_branch = t() => (float[16,128] a) { a = MatMul(x, w) },
                  else_branch = e() => (float[16,128] b) { b = Neg(x) }> }"""
    model = Graph(tmp_path, text, w=floats(128, 128), zero=0.0)
    path, report = compiled(model, ".pippin", "--weights", "int8", *CPU)
    assert report["bytes"] < 22_000 and 45 < accuracy(model, path, floats(16, 128)) < 60


@pytest.mark.parametrize("weights", ["int8", "int4", "palette4"])
def test_calibration_helps_on_other_inputs(tmp_path, weights):
    model, other = blocks(tmp_path, "n"), pictures(8, seed=1)
    options = ["--weights", weights, "--shape", "x=8x32x12x12", "--min-os", "ios18", *ANY]
    plain, before = compiled(model, ".mlpackage", *options)
    data = saved(tmp_path, x=pictures(64))
    fitted, after = compiled(model, ".mlpackage", *options, "--calibrate", data)
    assert after["weights"]["bytes_after"] == before["weights"]["bytes_after"]
    assert accuracy(model, fitted, other) > accuracy(model, plain, other) + 6


def test_activations_stay_in_8_bits_between_layers(tmp_path):
    model = blocks(tmp_path)
    options = ["--activations", "int8", "--calibrate", saved(tmp_path, x=pictures(32))]
    path, report = compiled(model, ".mlpackage", *options)
    package = Package(path)
    layers = [
        "conv relu",
        "max_pool",
        "conv",
        "conv",
        "add relu",
        "reduce_mean",
        "reshape",
        "linear",
    ]
    expected = " ".join(f"quantize dequantize {layer}" for layer in layers)
    assert " ".join(op for op in package.types if not op.startswith("constexpr_")) == expected
    assert set(formats(report).values()) == {"int8"} and report["weights"]["count"] == 4
    assert accuracy(model, path, pictures(1, seed=1)) > 40

    program, _ = compiled(model, ".pippin", *options, *CPU)
    assert accuracy(model, program, pictures(1, seed=1)) > 40


def test_a_range_clips_a_rare_outlier(tmp_path):
    model, x = product(tmp_path, floats(64, 64), 4096), floats(4096, 64)
    x[0, 0] = 40
    options = ["--activations", "int8", "--calibrate", saved(tmp_path, x=x), *ANY]
    text = pippin("inspect", model.path, "--ir", *options).stdout
    scale, zero = re.search(r" quantize\(x, f32\S* \{?([\d.]+)\}?, u8\S* \{?(\d+)", text).groups()

    def error(scale, zero):
        return np.mean(((np.clip(np.round(x / scale) + zero, 0, 255) - zero) * scale - x) ** 2)

    steps = np.linspace(0.05, 0.2, 40)
    least = min(error(step, np.round(4 / step)) for step in steps)
    whole = (x.max() - x.min()) / 255
    assert (
        error(float(scale), int(zero))
        < 1.02 * least
        < 0.8 * error(whole, np.round(-x.min() / whole))
    )


def test_every_way_of_giving_the_same_samples_gives_the_same_program(tmp_path):
    model, x = blocks(tmp_path), pictures(5)
    folder = tmp_path / "samples"
    (folder / "more").mkdir(parents=True)
    (folder / ".hidden").mkdir()
    for name in ".DS_Store", "._0.npz", "labels.txt", ".hidden/9.npz":
        (folder / name).write_bytes(b"\0\5\x16\7")
    saved(folder, "0.npz", x=x[:1])
    np.save(folder / "1.npy", x[1:2].astype(np.float64))
    np.savez_compressed(folder / "more" / "2.npz", x[2:])
    sources = [
        folder,
        saved(tmp_path, "batch.npz", x=x),
        saved(tmp_path, "stack.npz", x=x[:, None]),
    ]
    results = [
        compiled(model, ".pippin", "--activations", "int8", "--calibrate", data) for data in sources
    ]
    assert [report["weights"]["calibration_samples"] for _, report in results] == [5, 5, 5]
    assert len({path.read_bytes() for path, _ in results}) == 1


def test_a_folder_of_pictures_calibrates_a_package_that_takes_pictures(tmp_path):
    apple = Image.open(ROOT / "examples" / "apple.png").convert("RGB")
    for turn in range(4):
        apple.rotate(90 * turn).save(tmp_path / f"{turn}.{'PNG' if turn else 'jpg'}")
    package = tmp_path / "fruit.mlpackage"
    options = ["--activations", "int8", "--calibrate", tmp_path, "--std", 255]
    app = ["--image", "picture", "--labels", ROOT / "examples" / "labels.txt"]
    report = pippin_json("compile", FRUIT, "-o", package, *options, *app)
    assert report["weights"]["calibration_samples"] == 4
    assert len(Package(package).find("quantize")) >= report["activations"]["count"] > 1
    assert "apple" in pippin("run", package, "-i", tmp_path / "0.jpg").stdout.splitlines()[0]
    assert pippin_json("verify", FRUIT, *options, *app)["verdict"] == "ok"
    pippin("check", FRUIT, *options)


@pytest.mark.parametrize(
    ("arrays", "message"),
    [
        ({"z": pictures(2)}, "there is no input 'z'"),
        ({}, "input 'x' is missing"),
        ({"x": pictures(2).transpose(0, 2, 3, 1)}, "put channels first"),
        ({"x": pictures(2)[:0]}, "is empty"),
        ({"x": pictures(2).astype(np.uint8)}, "pixels need a scale"),
        (
            {"x": np.concatenate([pictures(6), pictures(1) * np.nan])},
            "sample 6: input 'x' holds NaN",
        ),
        ({"x": pictures(1) * np.inf}, "NaN or infinity"),
    ],
)
def test_bad_arrays_are_refused(tmp_path, arrays, message):
    output, data = tmp_path / "m.pippin", saved(tmp_path, **arrays)
    error = refusal(
        "compile", blocks(tmp_path).path, "-o", output, "--activations", "int8", "--calibrate", data
    )
    assert message in error and "data.npz" in error and not output.exists()


def test_bad_files_and_options_are_refused(tmp_path):
    model = Graph(tmp_path, "(float[1,4] a, float[1,4] b) => (y) { y = Add(a, b) }")
    command = ["compile", model.path, "-o", tmp_path / "m.pippin"]
    calibrate = [*command, "--activations", "int8", "--calibrate"]
    folder = tmp_path / "samples"
    assert "samples" in refusal(*calibrate, folder)
    folder.mkdir()
    (folder / ".DS_Store").touch()
    assert "samples: the folder has no .npz" in refusal(*calibrate, folder)
    (folder / "photo.heic").touch()
    assert "'photo.heic'" in refusal(*calibrate, folder)
    (folder / "broken.png").write_text("text")
    assert "broken.png: this is not a" in refusal(*calibrate, folder)
    uneven = saved(tmp_path, a=floats(3, 4), b=floats(2, 4))
    assert "has 2 samples, but another has 3" in refusal(*calibrate, uneven)
    assert "--calibrate" in refusal(*command, "--activations", "int8")
    assert "--weights int8" in refusal(*command, "--calibrate", uneven)
    assert "is not one of int8" in refusal(*command, "--activations", "int4", "--calibrate", uneven)


def uneven_branches(folder):
    """Nearly all of the result comes through one of four layers."""
    text = """(float[16,128] x) => (y) { a = MatMul(x, wa) b = MatMul(x, wb) loud = MatMul(x, wl)
        d = MatMul(x, wd) ab = Add(a, b) abl = Add(ab, loud) y = Add(abl, d) }"""
    gains = {"wa": 1, "wb": 1, "wl": 30, "wd": 1}
    weights = {
        name: floats(128, 128, seed=i) * gain / 64 for i, (name, gain) in enumerate(gains.items())
    }
    return Graph(folder, text, **weights)


@pytest.mark.parametrize("ending", ENDINGS)
def test_the_layer_that_suffers_most_keeps_more_bits(tmp_path, ending):
    model, x = uneven_branches(tmp_path), floats(16, 128)
    options = [
        "--weights",
        "int4",
        "--min-os",
        "ios18",
        "-i",
        saved(tmp_path, x=x),
        "--min-psnr",
        44,
    ]
    path, report = compiled(model, ending, *options)
    assert [name for name, kept in formats(report).items() if kept != "int4"] == ["/loud/MatMul"]
    assert formats(report)["/loud/MatMul"] == "int8" and accuracy(model, path, x) >= 44

    printed = pippin("compile", model.path, "-o", path, *options)
    assert "'/loud/MatMul' (MatMul): int8" in printed.stderr
    assert "3 tensors as int4, 1 as int8: 44.3 kB, from 131.1 kB" in printed.stdout


def test_a_layer_goes_back_to_floats_and_then_the_model_is_refused(tmp_path):
    model, x = uneven_branches(tmp_path), floats(16, 128)
    options = ["--weights", "int8", *CPU, "--precision", "fp32", "-i", saved(tmp_path, x=x)]
    path, report = compiled(model, ".pippin", *options, "--min-psnr", 65)
    assert list(formats(report).values()).count("int8") == 3
    assert formats(report)["/loud/MatMul"] == "float" and accuracy(model, path, x) >= 65
    message = refusal("compile", model.path, "-o", path, *options, "--min-psnr", 110)
    assert "more bits for some layers do not mend that" in message


def test_an_activation_with_outliers_goes_back_to_floats(tmp_path):
    text = """(float[16,64] x) => (y) { a = MatMul(x, first) r = Relu(a) b = MatMul(r, second)
        s = Relu(b) y = MatMul(s, last) }"""
    first, second = floats(64, 64) / 8, floats(64, 64, seed=1) / 8
    first[:, 0] *= 100
    second[0] = 0
    model = Graph(tmp_path, text, first=first, second=second, last=floats(64, 64, seed=2))
    options = ["--activations", "int8", "--calibrate", saved(tmp_path, x=floats(256, 64))]
    path, report = compiled(model, ".mlpackage", *options, "--min-psnr", 38)
    assert formats(report, "activations") == {"x": "int8", "/r/Relu": "float", "/s/Relu": "int8"}
    assert len(Package(path).find("quantize")) == 2
    assert accuracy(model, path, floats(16, 64, seed=3)) > 36


def test_the_progress_bar_is_drawn_only_on_a_terminal(tmp_path):
    options = ["--activations", "int8", "--calibrate", saved(tmp_path, x=pictures(4))]
    command = ["compile", blocks(tmp_path).path, "-o", tmp_path / "m.pippin", *options]
    assert pippin(*command).stderr == ""
    screen, terminal = pty.openpty()
    subprocess.run([PIPPIN, *command], stdout=subprocess.DEVNULL, stderr=terminal, check=True)
    os.close(terminal)
    shown = os.read(screen, 1 << 16).decode()
    os.close(screen)
    assert f"calibrating [{'#' * 15:30}] 50%\r" in shown


@pytest.mark.parametrize(("weights", "share", "mark"), [("int8", 0.27, 35), ("int4", 0.17, 15)])
def test_the_size_of_a_resnet(tmp_path, zoo, weights, share, mark):
    command = ["compile", zoo("resnet18").with_suffix(".onnx"), "-o", tmp_path / "m.pippin"]
    in_fp32 = pippin_json(*command, "--precision", "fp32")["bytes"]
    options = ["--weights", weights, "--min-os", "ios18", "--min-psnr", mark]
    assert pippin_json(*command, *options)["bytes"] < share * in_fp32
