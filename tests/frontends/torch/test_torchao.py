"""Models that torchao and PT2E have quantized give PyTorch's results, and stay quantized."""

import executorch.exir.passes._quant_patterns_and_replacements  # noqa: F401
import executorch.kernels.quantized  # noqa: F401
import pytest
import torch
import torch.nn.functional as F
from executorch.backends.xnnpack.quantizer import xnnpack_quantizer
from executorch.exir import EdgeCompileConfig, to_edge
from frontends.torch.exports import flat_arrays
from frontends.torch.modules import check, export, module, randn
from support.cli import ONE_OP, assert_agrees, psnr, refusal, run
from support.quantized_graphs import Optimized, program_size
from torchao import quantization as ao
from torchao.quantization.granularity import PerAxis, PerGroup
from torchao.quantization.pt2e.quantize_pt2e import convert_pt2e, prepare_pt2e

import pippin

pytestmark = pytest.mark.filterwarnings("ignore")
decomposed, affine = torch.ops.quantized_decomposed, torch.ops.torchao


def codes(low, high, *shape, dtype=torch.int8):
    return torch.randint(low, high + 1, shape, generator=torch.Generator().manual_seed(0)).to(dtype)


def dense(config, depth, width):
    torch.manual_seed(0)
    model = module(lambda m, x: m.layer(x), layer=torch.nn.Linear(depth, width))
    ao.quantize_(model, config)
    return model


def check_decomposed(folder, model, table, *inputs, **options):
    """Any decomposition takes tensor subclasses apart. The default one spells out torchao's ops."""
    path = folder / "model.pt2"
    program = torch.export.export(model, inputs[:1], **options)
    torch.export.save(program.run_decompositions(table), path)
    for x in inputs:
        # A symmetric scale puts a negative peak halfway between two codes, and either will do.
        assert psnr(run(path, {"x": x.numpy()})["output"], model(x).detach().numpy()) > 55
        x[..., 0] = 5
        assert_agrees(run(path, {"x": x.numpy()}), flat_arrays(model(x)), ONE_OP)
    return path


def narrow(dtype, granularity):
    return ao.IntxWeightOnlyConfig(weight_dtype=dtype, granularity=granularity)


DYNAMIC_INT4 = ao.Int8DynamicActivationIntxWeightConfig(torch.int4, PerGroup(32))
CONFIGS = {
    "int8": (ao.Int8WeightOnlyConfig(), 8, False),
    "int4": (narrow(torch.int4, PerGroup(32)), 4, False),
    "int3": (narrow(torch.int3, PerAxis(0)), 3, False),
    "int2": (narrow(torch.int2, PerGroup(64)), 2, False),
    "dynamic int4": (DYNAMIC_INT4, 4, True),
    "dynamic int8": (ao.Int8DynamicActivationInt8WeightConfig(), 8, True),
}


# The front end folds small constants as it reads them, so both sizes matter.
@pytest.mark.parametrize(("depth", "width"), [(128, 48), (512, 160)])
@pytest.mark.parametrize("table", [{}, None], ids=["whole", "decomposed"])
@pytest.mark.parametrize("name", CONFIGS)
def test_a_torchao_layer_is_one_linear_on_its_codes(name, table, depth, width, tmp_path):
    config, bits, is_dynamic = CONFIGS[name]
    model = dense(config, depth, width)
    path = check_decomposed(tmp_path, model, table, randn(2, 3, depth))
    if table is None and bits == 3:  # Their range is lost, and 4 bits are faster.
        bits = 4
    graph = Optimized(path)
    assert graph.weights() in ([f"i{bits}[{width},{depth}]"], [f"i{bits}[{depth},{width}]"])
    assert graph.ops[-1] == "linear"
    if is_dynamic:
        assert graph.quantizes()[0].operands[0] == "x"
    assert program_size(path) < depth * width * (bits + 1) / 8 + 8192


@pytest.mark.parametrize("table", [{}, None], ids=["whole", "decomposed"])
@pytest.mark.parametrize("name", ["dynamic int4", "dynamic int8"])
def test_tokens_may_vary_in_number(name, table, tmp_path):
    model, inputs = dense(CONFIGS[name][0], 64, 8), (randn(2, 3, 64), randn(2, 7, 64))
    shapes = {"x": {1: torch.export.Dim("tokens", max=64)}}
    graph = Optimized(check_decomposed(tmp_path, model, table, *inputs, dynamic_shapes=shapes))
    assert len(graph.quantizes()) == len(graph.weights()) == 1


def test_tensor_subclasses_are_taken_apart_in_python_and_refused_in_a_file(tmp_path):
    model, x = dense(DYNAMIC_INT4, 64, 8), randn(3, 64)
    compiled = pippin.compile(model, (x,), backends=["cpu"], precision="fp32")
    assert_agrees(flat_arrays(compiled(x)), flat_arrays(model(x)), ONE_OP)
    assert "run_decompositions({})" in refusal("inspect", export(tmp_path, model, {"x": x})[0])


@pytest.mark.parametrize(
    ("highest", "dtype", "stored"),
    [(7, torch.int8, "i4"), (7, torch.int32, "i4"), (100, torch.int8, "i8")],
)
def test_a_table_is_packed_only_if_its_codes_keep_to_their_range(highest, dtype, stored, tmp_path):
    def look_up(m, ids):
        return F.embedding(ids, affine.dequantize_affine(m.q, [1, 8], m.s, m.z, dtype, -8, 7))

    table = codes(-8, highest, 10, 16, dtype=dtype)
    model = module(look_up, q=table, s=randn(10, 2), z=codes(-3, 3, 10, 2))
    graph = Optimized(check(tmp_path, model, {"ids": torch.tensor([[3, 0, 9]])}))
    assert graph.all("gather")[0].operands[0].codes == f"{stored}[10,16]"


@pytest.mark.parametrize("mapping", ["ASYMMETRIC", "SYMMETRIC", "SYMMETRIC_NO_CLIPPING_ERR"])
@pytest.mark.parametrize("block", [[1, 1, 16], [1, 2, 4], [3, 4, 16]])
def test_scales_chosen_as_the_model_runs(mapping, block, tmp_path):
    def round_trip(_, x):
        scale, zero = affine.choose_qparams_affine(x, mapping, block, torch.int8, -7, 8)
        q = affine.quantize_affine(x, block, scale, zero, torch.int8, -6, 7)
        return scale, zero, q, affine.dequantize_affine(q, block, scale, zero, torch.int8)

    check(tmp_path, module(round_trip), {"x": randn(3, 4, 16)}, {"x": torch.zeros(3, 4, 16)})


def per_token(choose):
    def round_trip(_, x):
        given = *choose(x, torch.int8), -128, 127, torch.int8
        q = decomposed.quantize_per_token(x, *given)
        return decomposed.dequantize_per_token(q, *given, torch.float32)

    return round_trip


def per_tensor(choose, low, high, dtype):
    def round_trip(_, x):
        given = *choose.tensor(x, low, high, 1e-7, dtype), low, high, dtype
        q = decomposed.quantize_per_tensor.tensor(x, *given)
        return decomposed.dequantize_per_tensor.tensor(q, *given)

    return round_trip


ROUND_TRIPS = {
    "token": per_token(decomposed.choose_qparams_per_token),
    "token asymmetric": per_token(decomposed.choose_qparams_per_token_asymmetric),
    "tensor": per_tensor(decomposed.choose_qparams, 0, 127, torch.uint8),
    "tensor symmetric": per_tensor(decomposed.choose_qparams_symmetric, -127, 127, torch.int8),
}


@pytest.mark.parametrize("name", ROUND_TRIPS)
def test_dynamic_pairs_of_pt2e(name, tmp_path):
    calls = {"x": randn(2, 3, 16)}, {"x": torch.zeros(2, 3, 16)}, {"x": randn(2, 3, 16) + 9}
    last = Optimized(check(tmp_path, module(ROUND_TRIPS[name]), *calls)).steps[-1]
    assert (last.op, last.operands[0].op) == ("dequantize", "quantize")


@pytest.mark.parametrize("zeros", [codes(-300, 300, 4, 2, dtype=torch.int64), randn(4, 2)])
def test_zero_points_that_are_no_codes(zeros, tmp_path):
    def round_trip(m, x):
        given = m.s, m.z, -100, 100, torch.int8, 8
        q = decomposed.quantize_per_channel_group(x, *given)
        return q, decomposed.dequantize_per_channel_group(q, *given, torch.float32)

    check(tmp_path, module(round_trip, s=randn(4, 2).abs() / 50, z=zeros), {"x": randn(4, 16)})


def test_a_weight_that_the_graph_quantizes_is_folded_to_packed_codes(tmp_path):
    def layer(m, x):
        given = m.s, m.z, -8, 7, torch.int8, 32
        q = decomposed.quantize_per_channel_group(m.w, *given)
        return F.linear(x, decomposed.dequantize_per_channel_group(q, *given, torch.float32))

    scales = 2.0 ** codes(-3, -1, 300, 8)
    model = module(layer, w=randn(300, 256), s=scales, z=codes(-2, 2, 300, 8, dtype=torch.int64))
    graph = Optimized(check(tmp_path, model, {"x": randn(3, 256)}))
    assert graph.ops == ["dequantize", "linear"] and graph.weights() == ["i4[300,256]"]


def save_pte(folder, model, *inputs):
    config = EdgeCompileConfig(_check_ir_validity=False)
    edge = to_edge(torch.export.export(model, inputs).run_decompositions(), compile_config=config)
    (folder / "model.pte").write_bytes(edge.to_executorch().buffer)
    return folder / "model.pte"


def test_a_torchao_layer_in_an_executorch_program(tmp_path):
    model, x = dense(DYNAMIC_INT4, 64, 8), randn(3, 64)
    path = save_pte(tmp_path, model, x)
    assert_agrees(run(path, flat_arrays({"input": x})), flat_arrays(model(x)), ONE_OP)
    graph = Optimized(path)
    assert graph.weights() in (["i4[8,64]"], ["i4[64,8]"]) and graph.quantizes()


@pytest.mark.parametrize("has_zeros", [False, True])
@pytest.mark.parametrize(("name", "stored"), [("byte", "i8"), ("4bit", "u4"), ("2bit", "u2")])
def test_executorch_tables(name, stored, has_zeros, tmp_path):
    bits, ids = int(stored[1]), torch.tensor([[3, 0, 9]])
    table = codes(0, 255, 10, 4 * bits, dtype=torch.int8 if bits == 8 else torch.uint8)

    def look_up(m, ids):
        limit, op = 2 ** (bits - 1), getattr(decomposed, f"embedding_{name}")
        return op(m.q, m.s, m.z if has_zeros else None, -limit, limit - 1, ids)

    model = module(look_up, q=table, s=randn(10, 2), z=randn(10, 2).round())
    pte = save_pte(tmp_path, model, ids)
    assert_agrees(run(pte, flat_arrays({"input": ids})), flat_arrays(model(ids)), ONE_OP)
    for path in pte, check(tmp_path, model, {"ids": ids}):
        assert Optimized(path).all("gather")[0].operands[0].codes == f"{stored}[10,32]"


@pytest.mark.parametrize("is_dynamic", [False, True])
def test_pt2e_layers_lie_between_their_pairs(is_dynamic, tmp_path):
    torch.manual_seed(0)
    nn, x = torch.nn, randn(1, 3, 6, 6)
    layers = [nn.Conv2d(3, 8, 3), nn.ReLU(), nn.Flatten(), nn.Linear(128, 16), nn.Linear(16, 4)]
    if is_dynamic:
        layers, x = layers[3:], randn(2, 128)
    config = xnnpack_quantizer.get_symmetric_quantization_config(True, is_dynamic=is_dynamic)
    captured = torch.export.export(nn.Sequential(*layers).eval(), (x,)).module()
    observed = prepare_pt2e(captured, xnnpack_quantizer.XNNPACKQuantizer().set_global(config))
    observed(x)
    model = convert_pt2e(observed)
    torch.export.save(torch.export.export(model, (x,)), tmp_path / "model.pt2")
    for path in tmp_path / "model.pt2", save_pte(tmp_path, model, x):
        assert psnr(run(path, flat_arrays({"input": x}))["output"], model(x).detach().numpy()) > 45
        graph = Optimized(path)
        assert len(graph.quantizes()) == len(graph.weights()) == (2 if is_dynamic else 3)
