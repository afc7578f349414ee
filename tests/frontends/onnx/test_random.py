"""Random operators draw fresh numbers, yet a model can still be compared with its compiled form."""

import numpy as np
import pytest
from support.cli import partitions, pippin, pippin_json, run
from support.onnx_models import floats, make_graph, make_model, node, onnx_runtime, save
from validate_mlpackage import package_faults

from pippin import load

F32 = np.float32
HALVES = np.full((4, 64), 0.5, F32)
TRAINING = {"ratio": F32(0.25), "training": np.bool_(True)}


def drawing(op, like=HALVES, **attributes):
    """A model of one random operator, whose result is near the size of `HALVES`."""
    if op == "Dropout":
        return make_model([node(op, "x ratio training", **attributes)], {"x": like}, "y", TRAINING)
    if op == "Multinomial":
        attributes = {"sample_size": 64} | attributes
    if op in ("RandomNormal", "RandomUniform"):
        nodes = [node(op, "", "drawn", shape=HALVES.shape, **attributes), node("Mul", "drawn x")]
        return make_model(nodes, {"x": like})
    return make_model([node(op, "x", **attributes)], {"x": like})


OPERATORS = ["RandomNormal", "RandomNormalLike", "RandomUniform", "RandomUniformLike"]
OPERATORS += ["Bernoulli", "Multinomial", "Dropout"]


@pytest.mark.parametrize("ending", [".onnx", ".pippin", ".mlpackage"])
@pytest.mark.parametrize("op", OPERATORS)
def test_no_run_or_session_repeats_another(op, ending, tmp_path):
    path = save(drawing(op), tmp_path)
    if ending != ".onnx":
        pippin("compile", path, "-o", path := path.with_suffix(ending))
    if ending == ".mlpackage":
        assert list(package_faults(path, strict=True)) == []
    first, second = load(path), load(path)
    draws = [model(HALVES) for model in (first, first, second)]
    assert len({draw.tobytes() for draw in draws}) == 3


@pytest.mark.parametrize("op", OPERATORS)
def test_a_seed_repeats_a_stream_that_moves_on_between_runs(op, tmp_path):
    path = save(drawing(op, seed=5 if op == "Dropout" else 5.0), tmp_path)
    first, second = ([model(HALVES) for _ in range(2)] for model in (load(path), load(path)))
    np.testing.assert_array_equal(first, second)
    assert not np.array_equal(*first)


def test_a_seed_gives_numpys_numbers(tmp_path):
    normal = load(save(drawing("RandomNormalLike", seed=3.0, mean=1.0, scale=2.0), tmp_path))
    expected = np.random.RandomState(3).normal(1, 2, (2, *HALVES.shape))
    np.testing.assert_allclose([normal(HALVES), normal(HALVES)], expected, atol=1e-5)
    model = drawing("RandomUniformLike", seed=4.0, low=-1.0, high=3.0)
    expected = np.random.RandomState(4).uniform(-1, 3, HALVES.shape)
    np.testing.assert_allclose(load(save(model, tmp_path, "u.onnx"))(HALVES), expected, atol=1e-6)


def test_samples_follow_their_probabilities(tmp_path):
    chances = np.array([[0, 0.2, 0, 0.8, 0], [0.5, 0, 0.25, 0, 0.25]], F32)
    with np.errstate(divide="ignore"):
        logits = np.log(chances) + 300
    model = drawing("Multinomial", logits, sample_size=20_000, seed=1.0)
    classes = run(save(model, tmp_path), {"x": logits})["y"]
    assert classes.dtype == onnx_runtime(model, {"x": logits})["y"].dtype
    shares = np.array([np.bincount(row, minlength=5) for row in classes]) / 20_000
    np.testing.assert_allclose(shares, chances, atol=0.015)
    assert not shares[chances == 0].any()

    many = np.tile(chances, (10_000, 1, 1))
    flips = run(save(drawing("Bernoulli", many, seed=2.0), tmp_path), {"x": many})["y"]
    np.testing.assert_allclose(flips.mean(0), chances, atol=0.015)


def test_a_package_samples_evenly_from_many_classes(tmp_path):
    nodes = [
        node("MatMul", "x w", "logits"),
        node("Multinomial", "logits", sample_size=400, seed=1.0),
    ]
    inputs, package = {"x": floats(1, 4)}, tmp_path / "model.mlpackage"
    model = make_model(nodes, inputs, "y", {"w": np.zeros((4, 8192), F32)})
    pippin("compile", save(model, tmp_path), "-o", package, "--precision", "fp16")
    expected = np.random.RandomState(1).uniform(size=(1, 400)) * 8192
    np.testing.assert_allclose(run(package, inputs)["y"], expected, atol=1.01)


def test_uniform_halves_stay_below_one(tmp_path):
    x = np.zeros(50_000, np.float16)
    drawn = run(save(drawing("RandomUniformLike", x, seed=1.0), tmp_path), {"x": x})["y"]
    assert drawn.dtype == np.float16
    assert 0.999 < drawn.max() < 1


def test_each_turn_of_a_loop_draws_again(tmp_path):
    body = make_graph(
        [node("Identity", "go", "again"), node("RandomUniform", "", "drawn", shape=[8])],
        {"turn": (np.int64, []), "go": (np.bool_, [])},
        "again drawn",
    )
    model = make_model([node("Loop", "turns _", body=body)], {"turns": (np.int64, [])})
    rows = run(save(model, tmp_path), {"turns": np.int64(5)})["y"]
    assert len(np.unique(rows, axis=0)) == 5


@pytest.fixture
def generator(tmp_path):
    """Two equal draws of a flexible size, one of them read on both sides of a CPU node."""
    nodes = [
        node("RandomNormalLike", "x", "a"),
        node("RandomNormalLike", "x", "b"),
        node("Sub", "a b", "difference"),
        node("MatMul", "difference w", "mixed"),
        node("Erf", "mixed", "bent"),
        node("Add", "bent a"),
    ]
    weights = {"w": floats(64, 64) / 8}
    return save(make_model(nodes, {"x": (F32, ["n", 64])}, "y difference", weights), tmp_path)


SIZES = ("--shape", "x=1..512x64")


def test_a_package_keeps_drawing_when_it_is_compiled_again(generator, tmp_path):
    first, second = tmp_path / "first.mlpackage", tmp_path / "second.mlpackage"
    pippin("compile", generator, "-o", first, *SIZES)
    pippin("compile", first, "-o", second, *SIZES)
    for path in first, second:
        assert list(package_faults(path, strict=True)) == []
        one, other = (run(path, {"x": floats(300, 64)})["difference"] for _ in range(2))
        assert one.std() == pytest.approx(2**0.5, rel=0.05)
        assert abs(np.corrcoef(one.ravel(), other.ravel())[0, 1]) < 0.05
        assert pippin_json("verify", path, "--against", generator, *SIZES)["ok"]


def test_a_bundled_case_checks_a_program_that_draws(generator, tmp_path):
    program, inputs = tmp_path / "model.pippin", tmp_path / "inputs.npz"
    np.savez(inputs, x=floats(7, 64))
    cut = ("--cpu-ops", "Erf", "--keep-small-partitions")
    pippin("compile", generator, "-o", program, "--bundle", inputs, *SIZES, *cut)
    assert partitions(program) == ["cpu", "coreml", "cpu", "coreml"]
    assert pippin_json("verify", program)["ok"]
    pippin("run", program, "--bundled_program", "--simulate", "--self-check", "--strict")
