// Fourier transforms and their windows.
#include <numbers>

#include "frontends/onnx/ops/families.h"
#include "frontends/onnx/ops/operands.h"
#include "ir/compose/fourier.h"
#include "ir/ops/index.h"

namespace pippin::onnx {
namespace {

using U = UnaryKind;
using B = BinaryKind;

constexpr double kTurn = 2 * std::numbers::pi;

int output_parts(const FourierTransform& t) { return t.one_sided && t.inverse ? 1 : 2; }

// [inputs, input parts, outputs * output parts], where the parts are real and perhaps imaginary.
Value basis(Builder& b, const FourierTransform& t, const Dim& inputs, const Dim& parts,
            DType dtype) {
  require(parts == 1 || parts == 2, "the last axis must have size 1 or 2, but has {}", parts);
  const Term length{b, b.dim(t.length)};
  require_at_run_time(
      b, length <= kMaxFourierLength,
      format_text("a transform longer than {} is not supported", kMaxFourierLength));
  const Value scale = t.inverse ? 1 / length.cast(DType::kF64) : b.scalar(1, DType::kF64);
  const auto [cos, sin] = fourier_basis(b, t, inputs, scale, dtype);
  const auto row = [&](Value real, Value imaginary) {
    return output_parts(t) == 1 ? real : flatten(b, stack(b, {real, imaginary}, 2), 1);
  };
  Values rows = {row(cos, sin)};
  if (parts == 2) rows.push_back(row(-sin, cos));
  return stack(b, rows, 1);
}

// Along the last axis but one. A longer signal is cut, and a shorter one is followed by zeros.
Value transform(Builder& b, const FourierTransform& t, Value x) {
  const Dim inputs = min(x.dim(-2), t.input_count());
  const Value weights = flatten(b, basis(b, t, inputs, x.dim(-1), x.dtype()), 0, 1);
  const Value y = matmul(b, flatten(b, slice_axis(b, x, -2, {0, inputs}), -2), weights);
  return b.reshape(y, concat(x.shape().before(x.rank() - 2), {t.output_count(), output_parts(t)}));
}

void import_dft(OnnxNode& n, Builder& b) {
  const Value given = n.input(0), length = n.optional_input(1);
  require(given.rank() >= 2, "it needs a signal axis and a last axis of parts, but got {}",
          given.type());
  const Value stated = n.optional_operand("axis", 2);
  const Value axis = stated ? as_scalar(b, stated) : b.dim(n.opset() < 20 ? 1 : -2);
  const std::optional<Ints> known = known_ints(axis);
  Value x = given;
  if (!known) {
    x = isolate_axis(b, given, axis);
    x = b.reshape(x,
                  concat(x.shape().before(2), {floor_div(x.dim(2), given.dim(-1)), given.dim(-1)}));
  }
  const int position = known ? normalize_axis(known->front(), x.rank()) : 1;
  require(position != x.rank() - 1, "the last axis holds the parts, and cannot be transformed");

  FourierTransform t{x.dim(position), n.flag("inverse"), n.flag("onesided")};
  if (t.inverse && t.one_sided) t.length = max(2 * (t.length - 1), 0);
  if (length) t.length = read_size(b, length, 1);
  const Value y = move_axis(b, transform(b, t, move_axis(b, x, position, -2)), -2, position);
  if (known) return n.bind(0, y);
  const Value sizes =
      axis_mask(b, axis, given.rank()).select(b.dim(y.dim(1)), b.dims(given.shape()));
  n.bind(0, b.reshape(y, read_sizes(b, sizes).with(given.rank() - 1, output_parts(t))));
}

void import_stft(OnnxNode& n, Builder& b) {
  // PyTorch's exporter leaves out the axis of parts.
  const Value x = n.input(0).rank() == 2 ? unsqueeze(b, n.input(0), {2}) : n.input(0, 3);
  const Value window = n.optional_input(2), length = n.optional_input(3);
  require(window || length, "it needs a window or a frame length");
  const Dim step = read_size(b, n.input(1), 1);
  const FourierTransform t{.length = length ? read_size(b, length, 1) : n.input(2, 1).dim(0),
                           .one_sided = n.flag("onesided", true)};
  Value weights = basis(b, t, t.length, x.dim(2), x.dtype());
  if (window) weights = Term{b, weights} * b.reshape(window, {t.length, 1, 1});

  Value spectra;
  if (step.is_static()) {
    Conv op{Window::unit(1)};
    op.window.strides = {step.value()};
    spectra =
        swap_axes(b, conv(b, op, swap_axes(b, x, 1, 2), swap_axes(b, weights, 0, 2), {}), 1, 2);
  } else {
    const Term starts = iota(b, max(floor_div(x.dim(1) - t.length, step) + 1, 0)) * b.dim(step);
    const Value positions = iota(b, t.length) + unsqueeze(b, starts, {1});
    spectra = matmul(b, flatten(b, b.add(Gather{1}, x, positions), 2), flatten(b, weights, 0, 1));
  }
  n.bind(0, b.reshape(spectra, concat(spectra.shape().before(2), {t.output_count(), 2})));
}

void bind_cosine_window(OnnxNode& n, Builder& b, double a0, double a1, double a2 = 0) {
  const Dim size = read_size(b, n.input(0));
  const Term period = size_as(b, n.flag("periodic", true) ? size : size - 1, DType::kF64);
  const Term angle = iota(b, size, DType::kF64) * kTurn / period;
  const Term window = a0 - a1 * angle.apply(U::kCos) + a2 * (2 * angle).apply(U::kCos);
  n.bind(0, window.cast(n.dtype("output_datatype", DType::kF32)));
}

// Triangles whose corners are evenly spaced in mels, and then rounded down to whole bins.
void import_mel_weight_matrix(OnnxNode& n, Builder& b) {
  const Dim bands = read_size(b, n.input(0)), length = read_size(b, n.input(1));
  const auto real = [&](int input) { return as_scalar(b, n.input(input)).cast(DType::kF64); };
  const auto to_log = [](Term hertz) { return (hertz / 700).apply(U::kLog1p); };
  const Term spacing = (to_log(real(4)) - to_log(real(3))) / size_as(b, bands + 2, DType::kF64);
  const Term hertz =
      (iota(b, bands + 2, DType::kF64) * spacing + to_log(real(3))).apply(U::kExpm1) * 700;
  const Term corners = (hertz * (real(1) + 1) / real(2)).apply(U::kFloor);
  const auto corner = [&](int first) { return Term{b, slice_axis(b, corners, 0, {first, bands})}; };

  const Term bin{b, unsqueeze(b, iota(b, floor_div(length, 2) + 1, DType::kF64), {1})};
  const Term slope = (bin < corner(1)).select(corner(1) - corner(0), corner(2) - corner(1));
  const Term weights = 1 - (bin - corner(1)).apply(U::kAbs) / slope.apply(B::kMax, 1.0);
  n.bind(0, weights.apply(U::kRelu).cast(n.dtype("output_datatype", DType::kF32)));
}

}  // namespace

void add_signal_importers(ImporterTable& table) {
  table.add("DFT", import_dft);
  table.add("STFT", import_stft);
  table.add("MelWeightMatrix", import_mel_weight_matrix);
  table.add("HannWindow", [](OnnxNode& n, Builder& b) { bind_cosine_window(n, b, 0.5, 0.5); });
  table.add("HammingWindow", [](OnnxNode& n, Builder& b) {
    if (n.opset() < 29) return bind_cosine_window(n, b, 25.0 / 46, 21.0 / 46);
    bind_cosine_window(n, b, n.real("alpha", 0.54f), n.real("beta", 0.46f));
  });
  table.add("BlackmanWindow",
            [](OnnxNode& n, Builder& b) { bind_cosine_window(n, b, 0.42, 0.5, 0.08); });
}

}  // namespace pippin::onnx
