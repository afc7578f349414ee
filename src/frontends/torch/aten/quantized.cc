// The quantize and dequantize pairs that PyTorch's export quantizers leave around float operators.
#include "frontends/torch/aten/common.h"
#include "ir/ops/quantize.h"

namespace pippin::torch {
namespace {

// The scale or the zero point, ready to broadcast to the input.
Value parameter(const Call& c, std::string_view name, DType dtype) {
  if (!c.has("axis")) return c.b.reshape(c.value(name, dtype), {});
  const std::string plural = format_text("{}s", name);
  if (!c.has(plural)) return c.b.scalar(0, dtype);
  const int rank = c.variable("input").rank();
  return along_axis(c.b, c.value(plural, dtype), c.axis("axis", rank), rank);
}

Operand quantize(Call& c) {
  const DType dtype = c["dtype"].as_element_type();
  Term y = c.term(c.b.add(Quantize{}, c.value("input", DType::kF32).value,
                          parameter(c, "scale", DType::kF32), parameter(c, "zero_point", dtype)));
  const double low = c.number("quant_min");
  const double high = c.number("quant_max");
  if (low > lowest_value(dtype)) y.value = y.apply(BinaryKind::kMax, low);
  return high < highest_value(dtype) ? y.apply(BinaryKind::kMin, high) : y;
}

Operand dequantize(Call& c) {
  const Value x = c.tensor("input");
  const Value y = c.b.add(Dequantize{}, x, parameter(c, "scale", DType::kF32),
                          parameter(c, "zero_point", x.dtype()));
  return c.has("out_dtype") ? c.b.cast(y, c["out_dtype"].as_element_type()) : y;
}

constexpr std::string_view kPerTensor =
    "input, scale, zero_point, quant_min, quant_max, dtype, out_dtype";
constexpr std::string_view kPerChannel =
    "input, scales, zero_points, axis, quant_min, quant_max, dtype, out_dtype";

constexpr Importer kQuantizedImporters[] = {
    {"quantized_decomposed::quantize_per_tensor", kPerTensor, quantize},
    {"quantized_decomposed::quantize_per_channel", kPerChannel, quantize},
    {"quantized_decomposed::dequantize_per_tensor", kPerTensor, dequantize},
    {"quantized_decomposed::dequantize_per_channel", kPerChannel, dequantize},
};

}  // namespace

Importers quantized_importers() { return kQuantizedImporters; }

}  // namespace pippin::torch
