// The standard library's distributions differ between systems, and a bundled case must not.
#include <algorithm>
#include <cmath>

#include "eval/kernels/table.h"
#include "eval/random_streams.h"

namespace pippin::eval {
namespace {

// In [0, 1), from 53 bits.
double next_fraction(std::mt19937& generator) {
  const auto high = static_cast<double>(generator() >> 5);
  const auto low = static_cast<double>(generator() >> 6);
  return (high * 0x1p26 + low) * 0x1p-53;
}

void fill_uniform(std::mt19937& generator, std::span<float> values) {
  constexpr float kLargestBelowOne = 1 - 0x1p-24f;
  for (float& value : values) {
    value = std::min(static_cast<float>(next_fraction(generator)), kLargestBelowOne);
  }
}

// Marsaglia's polar method makes two numbers from each point that falls in the unit disc.
void fill_normal(std::mt19937& generator, std::span<float> values) {
  for (size_t filled = 0; filled < values.size();) {
    const double x = 2 * next_fraction(generator) - 1;
    const double y = 2 * next_fraction(generator) - 1;
    const double square = x * x + y * y;
    if (square >= 1 || square == 0) continue;
    const double factor = std::sqrt(-2 * std::log(square) / square);
    values[filled++] = static_cast<float>(y * factor);
    if (filled < values.size()) values[filled++] = static_cast<float>(x * factor);
  }
}

void draw(const Random& op, Tensor& y) {
  const auto fill = op.kind == RandomKind::kUniform ? fill_uniform : fill_normal;
  fill(generator_for(op), y.mutable_data<float>());
}

}  // namespace

void add_random_kernels(KernelTable& table) { table.add<draw>(); }

}  // namespace pippin::eval
