"""Operators that ONNX Runtime lacks or reads otherwise, held to onnx's reference at open sizes."""

import numpy as np
import pytest
from onnx.reference import ReferenceEvaluator
from support.cli import assert_agrees, run
from support.onnx_models import floats, ints, make_model, node, save


@pytest.fixture
def check(tmp_path):
    """Runs one node on fixed sizes, and then with `axis` of its first `varying` inputs open."""

    def check(op, *operands, outputs="y", axis=0, varying=1, **attributes):
        inputs = {f"x{i}": np.asarray(x) for i, x in enumerate(operands) if x is not None}
        names = " ".join("_" if x is None else f"x{i}" for i, x in enumerate(operands))
        opened = {
            name: (x.dtype, ["n" if i == axis else size for i, size in enumerate(x.shape)])
            for name, x in list(inputs.items())[:varying]
        }
        results = outputs.replace("_", "").split()
        for declared in inputs, inputs | opened:
            nodes = [node(op, names, outputs, **attributes)]
            model = make_model(nodes, declared, " ".join(results), opset=29)
            expected = dict(zip(results, ReferenceEvaluator(model).run(None, inputs), strict=True))
            assert_agrees(run(save(model, tmp_path), inputs), expected, 1e-5)

    return check


# In mode 0 the reference caps the scores, which the specification says are raw.
@pytest.mark.parametrize("mode", [1, 2, 3])
def test_attention_with_a_window_a_cap_and_caches_of_different_fill(mode, check):
    q, k, v = floats(2, 4, 3, 8), floats(2, 2, 7, 8), floats(2, 2, 7, 5)
    options = {"is_causal": 1, "left_window_size": 2, "softcap": 1.5, "qk_matmul_output_mode": mode}
    operands = q, k, v, floats(3, 7), None, None, ints(2, 6)
    check("Attention", *operands, outputs="y _ _ scores", varying=3, **options)


@pytest.mark.parametrize("length", [1, 5])
def test_recurrent_layers_with_state(length, check):
    x, history = floats(2, 3, length), floats(2, 3, 4)
    operands = x, floats(3, 1, 3), floats(3), history
    check(
        "CausalConvWithState", *operands, outputs="y state", axis=2, dilation=2, activation="silu"
    )
    q, k, v = floats(2, length, 12), floats(2, length, 6), floats(2, length, 8)
    heads = {"q_num_heads": 4, "kv_num_heads": 2, "update_rule": "linear"}
    check(
        "LinearAttention",
        q,
        k,
        v,
        floats(2, 2, 3, 4),
        outputs="y state",
        axis=1,
        varying=3,
        **heads,
    )


@pytest.mark.parametrize("length", [1, 2, 37])
def test_running_log_sums_keep_early_small_terms(length, check):
    check("LogCumSumExp", np.sort(floats(length, 3) * 200, axis=0))


@pytest.mark.parametrize("tokens", [1, 9])
def test_experts_for_few_tokens_and_for_many(tokens, check):
    chosen = np.random.default_rng(0).integers(0, 5, (tokens, 2))
    check("GroupedMatMul", floats(tokens, 4), floats(5, 3, 4), chosen, floats(5, 3), transB=1)


@pytest.mark.parametrize("grouping", [{"bits": 3}, {"bits": 4}, {"radix": 5, "group_size": 27}])
@pytest.mark.parametrize("storage", [2, 12])
def test_packed_codes_unpack_again(grouping, storage, check, tmp_path):
    codes = np.random.default_rng(0).integers(0, 5, (61, 2), np.uint8)
    check("Pack", codes.T, axis=1, output_type=storage, **grouping)
    nodes = [
        node("Pack", "x", "words", axis=0, output_type=storage, **grouping),
        node("Unpack", "words count", axis=0, **grouping),
    ]
    model = make_model(nodes, {"x": codes}, "y", {"count": np.int64(61)}, opset=29)
    assert_agrees(run(save(model, tmp_path), {"x": codes}), {"y": codes})


@pytest.mark.parametrize("mode", ["wrap", "reflect", "edge"])
def test_a_pad_repeats_only_what_its_crop_leaves(mode, check):
    check("Pad", floats(7, 6), ints(-3, 2, 3, -2), mode=mode)


def test_changed_operators(check):
    check("Gemm", floats(2, 4, 3), floats(5, 4), floats(3, 1), transA=1, transB=1, alpha=0.5)
    check("ScatterND", ints(-7, 4, 1), np.int32([[0], [0], [2]]), ints(1, 1, 2), reduction="mean")
    check("SpaceToDepth", floats(2, 3, 4, 6), blocksize=2, mode="CRD")
    check("MeanVarianceNormalization", floats(4, 3), axes=[-1], epsilon=0.25)
    places = ints(0, 4, 11, 14).reshape(1, 1, 2, 2)
    options = {"kernel_shape": [2, 2], "strides": [2, 2]}
    check("MaxUnpool", floats(1, 1, 2, 2), places, ints(1, 1, 5, 5), **options)
