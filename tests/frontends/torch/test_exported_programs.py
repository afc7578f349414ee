"""What torch.export writes beyond plain operators: nesting, mutation, sizes and control flow."""

import collections
import dataclasses
import math
import re

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from frontends.torch.exports import assert_one_partition
from frontends.torch.modules import check, export, module, randn
from support.cli import ONE_OP, assert_agrees, pippin, refusal, run
from torch.export import Dim

BOTH_FORMS = pytest.mark.parametrize("decompose", [False, True], ids=["as exported", "core"])


@pytest.mark.parametrize(
    ("forward", "inputs", "names"),
    [
        (lambda _, x: {"disparity": x[:, 1:] * 2}, {"x": randn(2, 5)}, ["disparity"]),
        (lambda _, a, b: a + b, {"a": torch.tensor(1.5), "b": torch.tensor(2.25)}, ["output"]),
        (lambda _, x: torch.argmax(x) + torch.argmin(x), {"x": randn(3, 4)}, ["output"]),
    ],
    ids=["dict", "scalars", "argmax"],
)
def test_small_modules_compile_unchanged_into_one_partition(tmp_path, forward, inputs, names):
    path, [(given, expected)] = export(tmp_path, module(forward), inputs)
    program = tmp_path / "model.pippin"
    pippin("compile", path, "-o", program)
    assert_one_partition(program)
    actual = run(program, given, "--simulate")
    assert list(actual) == names
    assert_agrees(actual, expected, 1e-3)  # The default precision is fp16.


Pair = collections.namedtuple("Pair", ["low", "high"])
torch.utils._pytree._register_namedtuple(Pair, serialized_type_name="tests.Pair")


@dataclasses.dataclass
class Detection:
    score: torch.Tensor
    mask: torch.Tensor | None = None


torch.export.register_dataclass(Detection, serialized_type_name="tests.Detection")


def test_nested_values_are_named_by_key_path(tmp_path):
    def forward(_, images, extra, *, flip, scale):
        first = images[0].flip(0) if flip else images[0]
        boxes = [first * scale, images[1] + extra["shift"]]
        return {"boxes": boxes, "none": None, "range": Pair(first.min(), first.max()), "count": 3}

    call = {"images": [randn(2), randn(3)], "extra": {"shift": randn(1)}, "flip": True}
    path, [(inputs, outputs)] = export(tmp_path, module(forward), call | {"scale": randn()})
    assert list(inputs) == ["images.0", "images.1", "extra.shift", "scale"]
    assert list(outputs) == ["boxes.0", "boxes.1", "range.low", "range.high", "count"]
    assert_agrees(run(path, inputs), outputs, ONE_OP)


def test_positional_inputs_take_the_names_of_parameters(tmp_path):
    model = module(lambda _, left, right: (left + right, [Detection(left - right)]))
    program = torch.export.export(model, (randn(2), randn(1, 2)))
    torch.export.save(program, tmp_path / "model.pt2")
    actual = run(
        tmp_path / "model.pt2", {"right": np.float32([[1, 2]]), "left": np.float32([5, 9])}
    )
    expected = {"output.0": np.float32([[6, 11]]), "output.1.0.score": np.float32([[4, 7]])}
    assert_agrees(actual, expected, 0)


def test_types_promote_as_in_pytorch(tmp_path):
    dtypes = [torch.bool, torch.uint8, torch.int8, torch.int64, torch.float16, torch.float64]
    vectors = [torch.tensor([1, 0, 3]).to(dtype) for dtype in dtypes]
    scalars = [torch.tensor(2).to(dtype) for dtype in dtypes]

    def forward(_, vectors, scalars):
        others = [*vectors, *scalars, True, 2, 2.5]
        return [x + y for x in vectors for y in others], [x / 2 for x in vectors + scalars]

    check(tmp_path, module(forward), {"vectors": vectors, "scalars": scalars})


def test_half_floats_are_scaled_in_single_precision(tmp_path):
    model = module(lambda _, x: (x.half() / 1e5, (x * 1e4).half() * 1e-8))
    check(tmp_path, model, {"x": torch.tensor([3.0, -5.0])})


def slices_and_rows(_, x):
    y = x.clone()
    row, block = y[1], y[:, ::2]
    block *= 2
    row[1:3] = x[0, :2]
    y[2, 1] = 7
    y.T[3].add_(1).relu_()
    return y, row, block


def reshapes_that_alias_or_copy(_, x):
    y = x + 1
    y.reshape(2, 6)[1].zero_()
    y.T.reshape(12).add_(100)  # A copy.
    y.T.flatten().add_(100)
    y.T.contiguous().add_(100)
    y[:, 1:].reshape(3, 3, 1).mul_(3)  # A view, though not contiguous.
    y.float().sub_(1)
    y.to(copy=True).add_(100)
    y.double().add_(100)
    return y


def pieces_and_diagonals(_, x):
    y = x * 1
    left, right = y.chunk(2, dim=1)
    left.copy_(right * 2)
    y.diagonal(1).fill_(5)
    y.unbind(0)[2].neg_()
    y.unsqueeze_(0)
    return y, right


def masks_and_indices(_, x):
    y, counts = x.clone(), torch.zeros(3, 4, dtype=torch.int32)
    y[y < 0] = 0
    y[torch.tensor([0, 2]), torch.tensor([-1, 1])] += 4
    y.masked_fill_(x > 1, -1).clamp_(max=3).pow_(2)
    counts[:, 1:] += x[:, :3].long()
    mask = x > 0
    mask &= x < 1
    return y, counts, mask


@BOTH_FORMS
@pytest.mark.parametrize(
    "forward",
    [slices_and_rows, reshapes_that_alias_or_copy, pieces_and_diagonals, masks_and_indices],
)
def test_writes_go_through_views(tmp_path, forward, decompose):
    check(tmp_path, module(forward), {"x": randn(3, 4)}, decompose=decompose)


def test_writes_go_through_strided_views(tmp_path):
    def forward(_, x):
        y = x * 1
        y[1:].as_strided((2, 2), (1, 5)).add_(10)
        y.unfold(1, 2, 2)[:, 0].mul_(3)
        F.dropout(y, training=False).mul_(2)
        return y

    check(tmp_path, module(forward), {"x": randn(3, 4)})


def test_as_strided_follows_channels_last_memory(tmp_path):
    def forward(_, x):
        y = x.contiguous(memory_format=torch.channels_last) * 2
        return y.as_strided((4, 3), (3, 1), 2), y[:, 1:].as_strided((2, 2), (1, 5))

    check(tmp_path, module(forward), {"x": randn(1, 3, 2, 4)})


@BOTH_FORMS
def test_a_write_to_an_input_is_one_more_output(tmp_path, decompose):
    model = module(lambda _, x: x.add_(1) * 2)
    path, _ = export(tmp_path, model, {"x": randn(2)}, decompose=decompose)
    expected = {"output": np.float32([4, 6]), "x.next": np.float32([2, 3])}
    assert_agrees(run(path, {"x": np.float32([1, 2])}), expected, 0)
    assert "writes to its input 'x'" in pippin("inspect", path).stderr


@BOTH_FORMS
def test_a_buffer_that_changes_is_state(tmp_path, decompose):
    def forward(self, x):
        self.history[1:] = x
        return x * self.fixed

    model = module(forward, history=torch.tensor([1.0, 2.0, 3.0]), fixed=torch.tensor([4.0, 5.0]))
    path = check(tmp_path, model, {"x": randn(2)}, decompose=decompose)
    graph = pippin("inspect", path, "--ir").stdout
    assert re.findall(r"^input (\S+):", graph, re.MULTILINE) == ["x", "history"]
    assert re.search(r"(?s)(%\d+) = slice_update\(history, x, .*output history.next = \1", graph)


@BOTH_FORMS
def test_state_starts_from_its_saved_value(tmp_path, decompose):
    model = module(lambda self, total: self.total.add_(total) * 2, total=torch.tensor([1.0, 2.0]))
    path = check(tmp_path, model, {"total": randn(2)}, decompose=decompose)
    assert run(path, {"total": np.float32([10, 20])})["output"].tolist() == [22, 44]


def test_regions_without_gradients_or_autocast_run_in_line(tmp_path):
    def forward(self, x):
        y = x * 2
        with torch.no_grad():
            y[0] += 1
            with torch.autocast("cpu", enabled=False):
                z = self.layer(y)
        return y, z

    model, x = module(forward, layer=torch.nn.Linear(3, 2)), randn(2, 3)
    program = torch.export.export(model, (x,))
    assert "wrap_with_set_grad_enabled" in program.graph_module.code
    torch.export.save(program, tmp_path / "model.pt2")
    expected = {f"output.{i}": y.detach().numpy() for i, y in enumerate(model(x))}
    assert_agrees(run(tmp_path / "model.pt2", {"x": x.numpy()}), expected, ONE_OP)


def test_tied_strided_and_narrow_weights(tmp_path):
    table, whole = torch.nn.Parameter(randn(5, 3)), randn(4, 6)
    model = module(
        lambda self, ids: (
            F.linear(F.embedding(ids, self.table), self.head),
            self.columns + self.rows.sum() + self.narrow.float() + self.plain + self.spread,
            self.empty.sum(),
        ),
        table=table,
        head=table,
        columns=whole.T[1::2, 1:],
        rows=whole[2:],
        narrow=randn(3).bfloat16(),
        spread=randn(3, 1).expand(3, 3),
        empty=torch.zeros(0, 2),
    )
    model.plain = randn(1, 3)
    check(tmp_path, model, {"ids": torch.tensor([4, 0])})


def test_a_model_in_bf16(tmp_path):
    model = module(
        lambda self, x: self.layer(x.bfloat16()).float(), layer=torch.nn.Linear(8, 4).bfloat16()
    )
    check(tmp_path, model, {"x": randn(2, 8)}, tolerance=2**-7)


@BOTH_FORMS
def test_symbolic_sizes(tmp_path, decompose):
    def forward(self, x, y):
        batch, length = x.shape[:2]
        steps = torch.arange(length) + self.table[:length]
        joined = torch.cat([x.flatten(1), y], dim=1).view(batch, -1, 2)
        causal = torch.ones(length, length).tril() / length
        picture = F.interpolate(x[:, None], scale_factor=1.5, mode="bilinear")
        return x[:, 1:] * steps[1:, None], joined, causal, x[:, -1], picture, length * 3

    batch, length = Dim("batch", max=8), Dim("length", min=3, max=16)
    shapes = {"x": {0: batch, 1: length}, "y": {0: batch, 1: 2 * length}}
    calls = [{"x": randn(b, n, 4), "y": randn(b, 2 * n)} for b, n in [(2, 5), (1, 3), (3, 16)]]
    model = module(forward, table=randn(20))
    path = check(tmp_path, model, *calls, dynamic_shapes=shapes, decompose=decompose)

    np.savez(tmp_path / "long.npz", x=randn(1, 17, 4), y=randn(1, 34))
    assert "16" in refusal("run", path, "-i", tmp_path / "long.npz")


def test_arithmetic_on_sizes(tmp_path):
    def forward(_, x):
        n = x.shape[0]
        whole = [n // 2, n % 3, -n, n**2, n - 1, torch.sym_max(n, 5), torch.sym_min(n, 5)]
        rounded = [math.trunc(n / 2), torch.sym_int(n * 0.7)]
        truths = [
            n > 4,
            n >= 4,
            n < 4,
            n <= 4,
            n == 4,
            n != 4,
            (n > 3) & (n < 6),
            (n < 4) | (n > 6),
        ]
        numbers = [
            *whole,
            *rounded,
            torch.sym_float(n),
            torch.sym_sqrt(n),
            x.numel(),
            x.T.contiguous().stride(0),
            x[-1].storage_offset(),
        ]
        choices = [torch.sym_ite(truth, n, n * 2) for truth in [*truths, torch.sym_not(n > 4)]]
        return [x * number for number in numbers + choices]

    calls = [{"x": randn(n, 2)} for n in (8, 3, 4, 5)]
    check(tmp_path, module(forward), *calls, dynamic_shapes={"x": {0: Dim("n", max=64)}})


def test_sizes_that_depend_on_data_and_their_assertions(tmp_path):
    def forward(_, x, count):
        n = count.item()
        torch._check(n >= 1)
        torch._check(n <= 4)
        torch._assert_async((x < 100).all(), "x is too large")
        return x[:n] * n, x[x > 0], torch.zeros(n)

    calls = [{"x": randn(6) * sign, "count": torch.tensor(n)} for n, sign in [(2, 1), (4, -1)]]
    path = check(tmp_path, module(forward), *calls)
    np.savez(tmp_path / "many.npz", x=randn(6), count=5)
    assert "item" in refusal("run", path, "-i", tmp_path / "many.npz")
    np.savez(tmp_path / "large.npz", x=randn(6) + 200, count=2)
    assert "x is too large" in refusal("run", path, "-i", tmp_path / "large.npz")


@BOTH_FORMS
def test_cond(tmp_path, decompose):
    def forward(self, x):
        def inner(x):
            return torch.cond(x[0] > 0, lambda x: x.sin(), lambda x: x.cos(), (x,))

        return torch.cond(x.sum() > 0, lambda x: self.layer(x), inner, (x,))

    calls = [{"x": torch.tensor(x)} for x in ([1.0, 2.0], [1.0, -2.0], [-1.0, -2.0])]
    check(tmp_path, module(forward, layer=torch.nn.Linear(2, 2)), *calls, decompose=decompose)


def test_while_loop(tmp_path):
    def forward(self, x, limit):
        return torch.while_loop(
            lambda i, x: i < limit, lambda i, x: (i + 1, x * self.rate + 1), (torch.tensor(0), x)
        )

    calls = [{"x": randn(3), "limit": torch.tensor(limit)} for limit in (2, 5, 0)]
    check(tmp_path, module(forward, rate=randn(3)), *calls)


@pytest.mark.parametrize(
    "layer",
    [
        lambda: torch.nn.LSTM(3, 4, num_layers=2, bidirectional=True, batch_first=True),
        lambda: torch.nn.GRU(3, 4, bias=False, bidirectional=True),
        lambda: torch.nn.RNN(3, 4),
        lambda: torch.nn.RNN(3, 4, nonlinearity="relu"),
        lambda: torch.nn.TransformerEncoderLayer(3, 1, 8, batch_first=True),
    ],
)
def test_sequence_layers(tmp_path, layer):
    check(tmp_path, module(lambda self, x: self.layer(x), layer=layer()), {"x": randn(2, 5, 3)})


def test_spectrograms_and_rotary_embeddings(tmp_path):
    def forward(self, x):
        spectrum = torch.stft(x, 16, 4, window=self.window, return_complex=True)
        pairs = torch.view_as_complex(x.reshape(2, 8, 4, 2))
        turned = pairs * self.turns[:8].unsqueeze(0) + 1
        return spectrum[..., :-1].abs() ** 2, torch.view_as_real(turned).flatten(2)

    model = module(forward, window=torch.hann_window(16), turns=torch.exp(randn(10, 4) * 1j))
    check(tmp_path, model, {"x": randn(2, 64)})


def test_complex_numbers_written_in_the_model(tmp_path):
    def forward(_, x):
        spectrum = torch.fft.rfft(x)
        results = [spectrum * (2 - 1j), 1j - spectrum, -spectrum / 3j, torch.exp(x * 1j), x + 2j]
        return [torch.view_as_real(y) for y in (*results, x.double() * 1j)]

    check(tmp_path, module(forward), {"x": randn(2, 8)})


@BOTH_FORMS
@pytest.mark.parametrize("is_training", [False, True])
def test_a_norm_in_training_mode_gets_a_word_about_eval(tmp_path, decompose, is_training):
    norms = [torch.nn.BatchNorm1d(3, track_running_stats=False), torch.nn.BatchNorm1d(3)]
    program = torch.export.export(torch.nn.Sequential(*norms).train(is_training), (randn(4, 3),))
    torch.export.save(program.run_decompositions() if decompose else program, tmp_path / "m.pt2")
    notes = pippin("compile", tmp_path / "m.pt2", "-o", tmp_path / "m.pippin").stderr
    assert ("1 norm in training mode, first '1'" in notes) == is_training
    assert ("model.eval()" in notes) == is_training
