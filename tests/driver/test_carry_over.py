"""A Core ML model that is compiled again looks the same to an app. coremltools reads both."""

import numpy as np
import pytest
import torch
from coremltools.models.neural_network import NeuralNetworkBuilder
from frontends.coreml.packages import convert, ct, floats, operation_types
from support.cli import pippin as command
from support.cli import psnr, refusal, run
from support.lowering import Graph, Package
from torch import nn

import pippin

X = floats(1, 3, 8, 6, low=0, high=255).round()


def network(*more):
    torch.manual_seed(0)
    layers = [nn.Conv2d(3, 4, 3), nn.AdaptiveAvgPool2d(1), nn.Flatten(), *more]
    return nn.Sequential(*layers).eval().requires_grad_(False)


def converted(path, model, described=None, ios=16, **options):
    traced = torch.jit.trace(model.eval(), torch.from_numpy(X))
    options.setdefault("inputs", [described or ct.TensorType("x", X.shape, np.float32)])
    convert(traced, ios, **options).save(str(path))
    return path


def description(path):
    """All that an app can see of a model, but for Pippin's own record."""
    spec = ct.utils.load_spec(str(path))
    spec.description.metadata.userDefined.pop("pippin.interface", None)
    return spec.specificationVersion, spec.description


def again(path, *options):
    result = path.with_name(f"again_{path.stem}.mlpackage")
    command("compile", path, "-o", result, *options)
    return result


def assert_same_results(first, second, inputs, *options):
    expected, actual = run(first, inputs, *options), run(second, inputs, *options)
    assert list(actual) == list(expected)
    for name, want in expected.items():
        assert (actual[name].dtype, actual[name].shape) == (want.dtype, want.shape)
        assert np.array_equal(actual[name], want) or psnr(actual[name], want) > 40


def assert_unchanged(path, inputs=None):
    """Twice, since the first result has Pippin's record where the source may have none."""
    result = path
    for _ in range(2):
        result = again(result)
        Package(result)
        assert description(result) == description(path)
        assert_same_results(path, result, inputs or {"x": X})
    return result


@pytest.mark.parametrize(
    "options",
    [
        "--min-os ios15 --shape x=1x3x9x9 --shape x=1x3x8x6 --image x --bgr --std 255",
        "--min-os ios18 --shape x=1x3x4..16x6 --author Ada --description Sorts",
        "--shape x=1x3x8x6 --image x --labels LABELS --license MIT --model-version 3",
    ],
)
def test_a_package_from_pippin(tmp_path, options):
    model = Graph(tmp_path, "(float[1,3,h,w] x) => (y) { y = ReduceMean(x, axes) }", axes=[2, 3])
    (tmp_path / "labels.txt").write_text("red\ngreen\nred\n")
    path = model.new_path(".mlpackage")
    command(
        "compile",
        model.path,
        "-o",
        path,
        *options.replace("LABELS", f"{tmp_path}/labels.txt").split(),
    )
    result = assert_unchanged(path)
    assert pippin.load(result).metadata == pippin.load(path).metadata


INPUTS = {
    "scaled picture": ct.ImageType("x", X.shape, 1 / 128, [-1, 0, 1], ct.colorlayout.BGR),
    "listed pictures": ct.ImageType("x", ct.EnumeratedShapes([(1, 3, 9, 9), X.shape], X.shape)),
    "ranged picture": ct.ImageType("x", (1, 3, ct.RangeDim(4, 32, 8), ct.RangeDim(4, 16, 6))),
    "list": ct.TensorType("x", ct.EnumeratedShapes([(2, 3, 9, 9), X.shape], X.shape), np.float32),
    "range": ct.TensorType("x", (1, 3, ct.RangeDim(4, 32, 8), 6), np.float32),
    "optional": ct.TensorType("x", X.shape, np.float32, np.full(X.shape, 2, np.float32)),
}


@pytest.mark.parametrize("kind", INPUTS)
def test_inputs_from_coremltools(tmp_path, kind):
    assert_unchanged(converted(tmp_path / "m.mlpackage", network(), INPUTS[kind]))


@pytest.mark.parametrize("colors", ["BGR", "GRAYSCALE", "GRAYSCALE_FLOAT16"])
def test_an_image_output(tmp_path, colors):
    torch.manual_seed(0)
    model = nn.Conv2d(3, 3 if colors == "BGR" else 1, 1)
    outputs = [ct.ImageType("picture", color_layout=ct.colorlayout[colors])]
    path = converted(tmp_path / "m.mlpackage", model, outputs=outputs)
    assert_unchanged(path)
    if colors == "GRAYSCALE_FLOAT16":
        old = tmp_path / "old.mlpackage"
        assert "'picture'" in refusal("compile", path, "-o", old, "--min-os", "ios15")


@pytest.mark.parametrize("labels", [["ant", "bee", "cat", "d\u00f6g\n"], [10, 20, 30, 40]])
def test_a_classifier_keeps_its_labels_and_gets_no_softmax(tmp_path, labels):
    config = ct.ClassifierConfig(labels, predicted_feature_name="animal")
    result = assert_unchanged(
        converted(tmp_path / "m.mlpackage", network(), classifier_config=config)
    )
    assert "softmax" not in operation_types(result)
    function = ct.utils.load_spec(str(result)).mlProgram.functions["main"]
    classify = function.block_specializations[function.opset].operations[-1]
    items = classify.inputs["classes"].arguments[0].value.immediateValue.list.values
    tensors = [item.immediateValue.tensor for item in items]
    assert [getattr(t, t.WhichOneof("value")).values[0] for t in tensors] == labels


def test_options_replace_only_what_they_name(tmp_path):
    config = ct.ClassifierConfig(list("abcd"))
    path = converted(
        tmp_path / "m.mlpackage", network(), INPUTS["listed pictures"], classifier_config=config
    )
    model = ct.models.MLModel(str(path), skip_model_load=True)
    model.author, model.license, model.version, model.short_description = "Ada", "MIT", "2", "Sorts"
    model.input_description["x"] = "A photo"
    model.output_description["classLabel"] = "What it shows"
    model.user_defined_metadata["com.example.threshold"] = "0.5"
    path = tmp_path / "described.mlpackage"
    model.save(str(path))
    assert_unchanged(path)

    (tmp_path / "labels.txt").write_text("w\nx\ny\nz\n")
    options = ["--author", "Bob", "--min-os", "ios18", "--shape", "x=1x3x8x6", "--image", "x"]
    result = again(path, *options, "--labels", tmp_path / "labels.txt")
    _, expected = description(path)
    expected.metadata.author = "Bob"
    expected.input[0].type.imageType.ClearField("enumeratedSizes")
    assert description(result) == (9, expected)
    assert pippin.load(result).metadata["pippin.labels"].split() == list("wxyz")
    assert "image already" in refusal("compile", path, "-o", result, "--image", "x", "--std", "2")


class Sums(nn.Module):
    def __init__(self):
        super().__init__()
        self.register_buffer("total", torch.zeros(1, 3))

    def forward(self, x):
        before = self.total * 2
        self.total.add_(x.mean((2, 3)) / 100)
        return before + self.total


def test_core_ml_state_stays_state(tmp_path):
    states = [ct.StateType(ct.TensorType(shape=(1, 3), dtype=np.float16), name="total")]
    half = ct.precision.FLOAT16
    path = converted(
        tmp_path / "m.mlpackage", Sums(), ios=18, states=states, compute_precision=half
    )
    result = assert_unchanged(path)
    assert {"read_state", "write_state"} <= operation_types(result)
    model, twin = pippin.load(result), Sums()
    for _ in range(3):
        np.testing.assert_allclose(model(X), twin(torch.from_numpy(X)), rtol=5e-3)
    old = tmp_path / "old.mlpackage"
    assert "'total' is Core ML state" in refusal("compile", path, "-o", old, "--min-os", "ios17")


def test_each_function_keeps_its_own_features(tmp_path):
    descriptor = ct.utils.MultiFunctionDescriptor()
    for name, kind in {"first": "list", "second": "ranged picture"}.items():
        path = converted(tmp_path / f"{name}.mlpackage", network(), INPUTS[kind], ios=18)
        descriptor.add_function(str(path), "main", name)
    descriptor.default_function_name = "second"
    path = tmp_path / "both.mlpackage"
    ct.utils.save_multifunction(descriptor, str(path))
    result = again(path)

    (_, before), (_, after) = description(path), description(result)
    assert after.defaultFunctionName == "second"
    assert {f.name: f for f in after.functions} == {f.name: f for f in before.functions}
    assert_same_results(path, result, {"x": X}, "--function", "first")


def test_a_network_becomes_a_program_with_the_same_features(tmp_path):
    config = ct.ClassifierConfig(list("abcd"))
    model, picture = network(nn.Softmax(1)), INPUTS["scaled picture"]
    path = converted(tmp_path / "m.mlmodel", model, picture, ios=14, classifier_config=config)
    result = again(path)
    Package(result)
    assert description(result) == (6, description(path)[1])
    assert_same_results(path, result, {"x": X})


def test_an_integer_beyond_32_bits_is_refused_after_any_compile(tmp_path):
    model = Graph(tmp_path, "(int64[1] i) => (y) { y = Gather(table, i) }", table=[1.0, 2.0])
    path, program = model.new_path(".mlpackage"), model.new_path(".pippin")
    command("compile", model.path, "-o", path)
    command("compile", path, "-o", program)
    result = again(path)
    assert len(Package(result).find("gather")) == 1
    np.save(tmp_path / "i.npy", np.array([2**32 + 1]))
    for compiled in [result, program]:
        assert "outside" in refusal("run", compiled, "-i", tmp_path / "i.npy")


def test_a_network_of_doubles_becomes_a_program_of_floats(tmp_path):
    array = ct.models.datatypes.Array
    builder = NeuralNetworkBuilder([("x", array(3, 8, 6))], [("y", array(3, 4, 3))])
    builder.add_pooling("pool", 2, 2, 2, 2, "MAX", "VALID", "x", "y")
    path, result = tmp_path / "m.mlmodel", tmp_path / "m.mlpackage"
    ct.utils.save_spec(builder.spec, str(path))
    assert "'y' is now f32" in command("compile", path, "-o", result).stderr
    assert_same_results(path, result, {"x": X[0].astype(np.float64)})


def test_a_program_carries_the_licence_to_the_next_package(tmp_path):
    model = Graph(tmp_path, "(float[2] x) => (y) { y = Relu(x) }")
    path, program = model.new_path(".mlpackage"), model.new_path(".pippin")
    command("compile", model.path, "-o", path, "--license", "MIT")
    command("compile", path, "-o", program)
    assert description(again(program)) == description(path)


@pytest.mark.parametrize("name", ["basic_pitch.mlpackage", "selfie_landscape.mlpackage"])
def test_published_packages(real_models, tmp_path, name):
    command("compile", real_models / name, "-o", tmp_path / name)
    version, expected = description(real_models / name)
    actual_version, actual = description(tmp_path / name)
    for old, new in zip(expected.output, actual.output):
        if old.type.HasField("multiArrayType") and not old.type.multiArrayType.shape:
            new.type.multiArrayType.ClearField("shape")  # Pippin states a shape that is fixed.
    assert (actual_version, actual) == (version, expected)


def test_a_published_network_keeps_its_picture_and_says_what_it_renames(real_models, tmp_path):
    source, result = real_models / "blazeface.mlmodel", tmp_path / "faces.mlpackage"
    notes = command("compile", source, "-o", result).stderr
    assert description(result)[1].input == description(source)[1].input
    assert "'1477' is now '_1477'" in notes and "iOS 15" in notes
