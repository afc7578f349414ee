"""The forms that real ONNX files come in, and the ways in which they are broken."""

import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper, numpy_helper
from support.cli import assert_agrees, pippin, refusal, run
from support.onnx_models import (
    assert_runs_like_onnx_runtime,
    floats,
    ints,
    make_graph,
    make_model,
    node,
    save,
)

F32 = np.float32
X = floats(2, 3)
W = floats(3, 4)


def product():
    return make_model([node("MatMul", "x w")], {"x": X}, constants={"w": W})


@pytest.fixture
def refused(tmp_path):
    return lambda model: refusal("inspect", save(model, tmp_path))


def assert_mentions(message, *parts):
    assert all(part in message for part in parts), message


def test_declared_shapes_are_only_hints(tmp_path):
    model = make_model(
        [node("Relu", "x", "r"), node("Reshape", "r shape")],
        {"x": (F32, ["n", 3])},
        {"y": (F32, [3200, 1])},
        {"shape": ints(-1, 1)},
    )
    model.graph.value_info.append(helper.make_tensor_value_info("r", TensorProto.INT8, [7]))
    assert run(save(model, tmp_path), {"x": X})["y"].shape == (6, 1)


@pytest.mark.parametrize("size", ["?", "None", None, -1, 0, "side", "p2o.DynamicDimension.0"])
def test_dynamic_axes_are_independent(size, tmp_path):
    model = make_model([node("Transpose", "x")], {"x": (F32, [size, size])})
    assert_agrees(run(save(model, tmp_path), {"x": X}), {"y": X.T})


def test_size_zero_is_noted(tmp_path):
    result = pippin(
        "inspect", save(make_model([node("Relu", "x")], {"x": (F32, [0, 3])}), tmp_path)
    )
    assert "taken as dynamic" in result.stdout + result.stderr


def test_symbols_are_readable_and_distinct(tmp_path):
    inputs = {"a": (F32, ["batch", None]), "b": (F32, ["batch", "a_1"]), "3": (F32, ["n+1", None])}
    model = make_model([node("Concat", "a b 3", axis=1)], inputs)
    text = pippin("inspect", save(model, tmp_path), "--ir").stdout
    assert_mentions(text, "f32[batch,a_1]", "f32[batch,a_1_2]", "f32[n_1,dim3_1]")


def test_a_symbol_on_outputs_proves_nothing(tmp_path):
    nodes = [node("Relu", "x", "z"), node("Transpose", "x", "a")]
    model = make_model(nodes, {"x": X}, {"z": (F32, ["dim", "dim"]), "a": (F32, ["dim", "dim"])})
    assert_agrees(run(save(model, tmp_path), {"x": X}), {"z": np.maximum(X, 0), "a": X.T})


def test_shape_arithmetic_vanishes(tmp_path):
    nodes = [
        node("Shape", "x", "shape"),
        node("Gather", "shape zero", "n"),
        node("Unsqueeze", "n axes", "head"),
        node("Concat", "head rest", "target", axis=0),
        node("Reshape", "x target"),
    ]
    constants = {"zero": np.array(0), "axes": ints(0), "rest": ints(-1)}
    model = make_model(nodes, {"x": (F32, ["n", 3, 4])}, constants=constants)
    text = pippin("inspect", save(model, tmp_path), "--ir").stdout
    assert "reshape(x, shape=[n,12])" in text
    assert "gather" not in text


def test_initializers_listed_as_inputs_or_unused(tmp_path):
    model = product()
    model.graph.input.append(helper.make_tensor_value_info("w", TensorProto.FLOAT, W.shape))
    model.graph.initializer.append(helper.make_tensor("unused", TensorProto.STRING, [1], [b"a"]))
    model.opset_import.append(helper.make_opsetid("ai.onnx.ml", 2))
    assert_agrees(run(save(model, tmp_path), {"x": X}), {"y": X @ W})


@pytest.mark.parametrize(
    "dtype", ["f2", "f4", "f8", "i1", "u1", "i2", "u2", "i4", "u4", "i8", "u8", "?"]
)
def test_weights_in_typed_fields(dtype, tmp_path):
    values = np.array([0, 1, -2, 100]).astype(dtype)
    tensor = helper.make_tensor("", helper.np_dtype_to_tensor_dtype(values.dtype), [4], values)
    assert not tensor.raw_data
    model = make_model([node("Constant", "", value=tensor)], {})
    assert_agrees(run(save(model, tmp_path), {}), {"y": values}, 0)


@pytest.mark.parametrize("indices", [ints(1, 5), np.array([[0, 1], [1, 2]])])
def test_sparse_weights(indices, tmp_path):
    values = numpy_helper.from_array(np.array([7, 9], F32), "w")
    model = make_model([node("Add", "x w")], {"x": X})
    model.graph.sparse_initializer.append(
        helper.make_sparse_tensor(values, numpy_helper.from_array(indices), [2, 3])
    )
    assert_agrees(run(save(model, tmp_path), {"x": X}), {"y": X + F32([[0, 7, 0], [0, 0, 9]])})


def test_nodes_out_of_order_with_awkward_names(tmp_path):
    long = "a/b:c;d." * 50
    nodes = [node("Neg", "größe", long), node("Exp", "12", "größe"), node("Abs", "x", "12")]
    model = make_model(nodes, {"x": X}, f"{long} größe")
    expected = {long: -np.exp(abs(X)), "größe": np.exp(abs(X))}
    assert_agrees(run(save(model, tmp_path), {"x": X}), expected)


def test_a_long_chain_in_reverse_order(tmp_path):
    nodes = [node("Identity", f"v{i + 1}", f"v{i}") for i in range(50_000)]
    model = make_model(nodes, {"v50000": X}, "v0")
    assert_agrees(run(save(model, tmp_path), {"v50000": X}), {"v0": X})


def test_an_opset_from_the_future_is_refused(tmp_path):
    newest = onnx.defs.onnx_opset_version()
    known, unknown = (
        make_model([node("Neg", "x")], {"x": X}, opset=n) for n in (newest, newest + 1)
    )
    assert_agrees(run(save(known, tmp_path), {"x": X}), {"y": -X})
    assert f"the newest that Pippin knows is {newest}" in refusal(
        "inspect", save(unknown, tmp_path)
    )


def test_no_opset_and_dropped_operators(tmp_path):
    x = floats(1, 2, 4, 5)
    nodes = [
        node("ImageScaler", "x", "a", scale=2.0, bias=[1.0, -1.0]),
        node("Crop", "a", "b", border=[1, 0, 2, 1]),
        node("Affine", "b", "c", alpha=3.0, beta=0.5),
        node("Add", "c bias", broadcast=1, axis=1),
    ]
    model = make_model(nodes, {"x": x}, constants={"bias": F32([10, 20])})
    del model.opset_import[:]
    expected = (2 * x + F32([1, -1])[:, None, None])[..., :3, 1:3] * 3 + F32([10.5, 20.5])[
        :, None, None
    ]
    assert_agrees(run(save(model, tmp_path), {"x": x}), {"y": expected})


def test_every_missing_operator_is_listed_at_once(refused):
    branch = make_graph([node("acme.Warp", "b", "inner")], outputs="inner")
    nodes = [
        node("Frobnicate", "x", "a", name="first"),
        node("Frobnicate", "a", "b"),
        node("If", "flag", then_branch=branch, else_branch=branch),
    ]
    message = refused(make_model(nodes, {"x": X, "flag": np.array(True)}))
    assert_mentions(message, "2 operators", "Frobnicate: 2 nodes, such as 'first'", "acme.Warp")


@pytest.mark.parametrize(
    ("item", "parts"),
    [
        (node("Relu", "x", slope=2.0), ["node 'y' (Relu)", "attribute 'slope'"]),
        (node("Relu", "x x"), ["input 1"]),
        (node("Relu", "x", "a y"), ["output 1, 'y'"]),
        (node("Add", "x"), ["input 1 is missing"]),
        (node("Softmax", "x", axis=1.0), ["'axis' must be an integer"]),
        (node("Softmax", "x", axis=2), ["axis 2", "f32[2,3]"]),
        (node("Gelu", "x", approximate="fast"), ["'fast'", "none, tanh"]),
        (node("Cast", "x", to=TensorProto.STRING), ["string is not supported"]),
        (node("MatMul", "x x", name="/layer/MatMul"), ["node '/layer/MatMul' (MatMul)", "[2,3]"]),
        (node("Add", "x ghost"), ["node 'y' (Add)", "'ghost'"]),
        (node("Relu", "x", "z"), ["output 'y'"]),
        (node("Relu", "x", "x"), ["'x' comes both from"]),
    ],
)
def test_bad_node(item, parts, refused):
    assert_mentions(refused(make_model([item], {"x": X})), "model.onnx", *parts)


def test_cycle_names_its_nodes(refused):
    nodes = [
        node("Add", "x b", "a", name="one"),
        node("Relu", "a", "b", name="two"),
        node("Neg", "b"),
    ]
    assert_mentions(refused(make_model(nodes, {"x": X})), "cycle", "'one'", "'two'")


def test_interface_that_is_not_tensors_of_known_rank(refused):
    assert_mentions(refused(make_model([node("Relu", "x")], {"x": (F32, None)})), "'x'", "rank")
    assert_mentions(
        refused(make_model([node("SequenceConstruct", "x")], {"x": X})), "'y'", "sequence"
    )


@pytest.mark.parametrize("dims", [[3, 5], [-3, -4], [2**40, 4], [2**62, 2**62], [1] * 100])
def test_dimensions_are_checked_against_the_data(dims, refused):
    model = product()
    model.graph.initializer[0].dims[:] = dims
    assert "tensor 'w'" in refused(model)


def test_truncated_file_gives_the_offset_and_the_field(tmp_path):
    path = tmp_path / "model.onnx"
    path.write_bytes(product().SerializeToString()[:60])
    assert_mentions(refusal("inspect", path), "truncated", "at byte 2", "field 'graph'")


def test_invalid_utf8_is_escaped(tmp_path):
    path = tmp_path / "model.onnx"
    path.write_bytes(product().SerializeToString().replace(b"MatMul", b"Mat\xff\x1bl"))
    assert r"mat\xff\x1bl" in refusal("inspect", path).lower()


def external(folder, location="weights.bin", data=None):
    """A model whose weight lies 8 bytes into another file."""
    model = product()
    weight = model.graph.initializer[0]
    onnx.external_data_helper.set_external_data(weight, str(location), offset=8, length=W.nbytes)
    weight.ClearField("raw_data")
    folder.mkdir(exist_ok=True)
    if data:
        data.write_bytes(bytes(8) + W.tobytes())
    return save(model, folder)


def test_external_data_is_found_beside_the_model(tmp_path):
    assert_agrees(run(external(tmp_path, data=tmp_path / "weights.bin"), {"x": X}), {"y": X @ W})


def test_external_data_in_a_download_cache(tmp_path):
    blobs, snapshot = tmp_path / "blobs", tmp_path / "snapshot"
    model = external(blobs, data=blobs / "123abc")
    snapshot.mkdir()
    (snapshot / "model.onnx").symlink_to(model)
    (snapshot / "weights.bin").symlink_to(blobs / "123abc")
    assert_agrees(run(snapshot / "model.onnx", {"x": X}), {"y": X @ W})


@pytest.mark.parametrize(
    ("contents", "cause"),
    [
        (None, "needs 56 bytes"),
        (bytes(55), "needs 48 bytes at offset 8"),
        (b"version https://git-lfs.github.com/spec/v1\noid sha256:" + b"0" * 64, "Git LFS"),
        (b"<!DOCTYPE html>" + b" " * 1000, "HTML page"),
    ],
)
def test_external_data_missing_or_short(contents, cause, tmp_path):
    if contents:
        (tmp_path / "weights.bin").write_bytes(contents)
    assert_mentions(refusal("inspect", external(tmp_path)), "tensor 'w'", "weights.bin", cause)


@pytest.mark.parametrize("route", ["absolute", "../outside.bin", "a/../../outside.bin", "link"])
def test_external_data_may_not_leave_the_folder(route, tmp_path):
    outside = tmp_path / "outside.bin"
    model = external(tmp_path / "model", outside if route == "absolute" else route, outside)
    (model.parent / "link").symlink_to(outside)
    assert_mentions(refusal("inspect", model), "tensor 'w'", "leaves the model's folder")


def nested_ifs(depth):
    """Built in place: protobuf refuses to copy a message this deep."""
    model = make_model([], {"x": X, "flag": np.array(True)}, "y0")
    graph = model.graph
    for level in range(depth):
        other = make_graph([node("Identity", "x", "same")], outputs="same")
        inner = make_graph([], outputs=f"y{level + 1}")
        graph.node.append(node("If", "flag", f"y{level}", else_branch=other, then_branch=inner))
        graph = graph.node[0].attribute[1].g
    graph.node.append(node("Neg", "x", f"y{depth}"))
    return model


def test_deeply_nested_subgraphs(tmp_path, refused):
    inputs = {"x": X, "flag": np.array(True)}
    assert_agrees(run(save(nested_ifs(64), tmp_path), inputs), {"y0": -X})
    assert "more than 64 deep" in refused(nested_ifs(65))


def function(name, nodes, inputs="a", attributes=(), opset=18):
    opsets = [helper.make_opsetid("", opset), helper.make_opsetid("local", 1)]
    return helper.make_function("local", name, inputs.split(), ["b"], nodes, opsets, attributes)


def test_local_functions(tmp_path):
    leaky = node("LeakyRelu", "a", "t")
    leaky.attribute.add(name="alpha", ref_attr_name="slope", type=onnx.AttributeProto.FLOAT)
    inner = function("Inner", [leaky, node("Clip", "t _ top", "b")], "a top", ["slope"])
    outer = function(
        "Outer", [node("local.Inner", "a", "t", slope=0.5), node("local.Inner", "t", "b")]
    )
    nodes = [node("local.Outer", "x", "t"), node("local.Inner", "t top", slope=3.0)]
    model = make_model(nodes, {"x": X}, constants={"top": F32(0.1)}, functions=[inner, outer])
    assert_runs_like_onnx_runtime(save(model, tmp_path), {"x": X})


def test_functions_that_recurse_or_multiply(refused):
    def calling(functions):
        return make_model([node("local.F0", "x")], {"x": X}, functions=functions)

    assert "nested more than" in refused(calling([function("F0", [node("local.F0", "a", "b")])]))
    twice = [
        function(f"F{i}", [node(f"local.F{i + 1}", "a", "t"), node(f"local.F{i + 1}", "t", "b")])
        for i in range(40)
    ]
    assert "expand" in refused(calling([*twice, function("F40", [node("Identity", "a", "b")])]))


def test_messages_give_the_line_that_pytorch_recorded(refused):
    bad = node("MatMul", "x x")
    trace = 'File "/src/net.py", line 41, in forward\nFile "/lib/torch/nn/linear.py", line 9, in f'
    bad.metadata_props.add(key="pkg.torch.onnx.stack_trace", value=trace)
    assert "net.py:41" in refused(make_model([bad], {"x": X}))
