#include "ir/dim.h"

#include <random>

#include "ir/compose/shapes.h"
#include "ir/text.h"
#include "support/expect.h"

namespace pippin {
namespace {

const Dim n = Dim::symbol("n");
const Dim m = Dim::symbol("m");

TEST(Dim, EqualExpressionsHaveOneForm) {
  EXPECT_EQ((n + 1) * (n - 1), n * n - 1);
  EXPECT_EQ(floor_div(floor_div(n + 1, 2) + 1, 2), floor_div(n + 3, 4));
  EXPECT_EQ(floor_div(6 * n + 4, 4), floor_div(3 * n, 2) + 1);
  EXPECT_EQ(floor_div(12 * (n + 1) * (m + 2), 3 * m + 6), 4 * n + 4);
  EXPECT_EQ(min(n, m), min(m, n));
  EXPECT_EQ(broadcast_dim(broadcast_dim(n, m), n), broadcast_dim(m, n));
  EXPECT_EQ(to_string(2 * floor_div(n + 1, 2) - m * n + 3), "-m*n+2*floor((n+1)/2)+3");
}

TEST(Dim, BoundsDecideComparisons) {
  const Dim length = Dim::symbol("length", 1, 512);
  EXPECT_EQ(min(length, 512), length);
  EXPECT_EQ(floor_div(length, 1000), 0);
  EXPECT_FALSE(may_equal(length, 0));
  EXPECT_TRUE(may_equal(2 * floor_div(n, 32), floor_div(n, 16)));
  EXPECT_TRUE(provably_at_most(min(n, 1), n));
  EXPECT_TRUE(provably_at_most(floor_div(n, 2), n));
  EXPECT_FALSE(provably_less(floor_div(n, 2), n));
}

TEST(Dim, OverflowAndRunawayExpressionsAreErrors) {
  EXPECT_TRUE(test::refuses([] { (void)(Dim(INT64_MAX) + 1); }, "overflows"));
  EXPECT_TRUE(test::refuses([] { floor_div(n, 0); }, "divided by zero"));
  const auto keep_squaring = [] {
    for (Dim size = n + m;;) size = min(size * size, m);
  };
  EXPECT_TRUE(test::refuses(keep_squaring, "more than 1024 deep"));
}

TEST(Dim, ASizeThatDoublesItsTextAtEachStepKeepsItsValue) {
  const auto slide = [](Dim size, const Dim& step) {
    for (int i = 0; i < 200; ++i) size = size + step - max(size + step - 64, floor_div(size, 3));
    return size;
  };
  const Dim size = slide(n, m);
  EXPECT_EQ(size, slide(n, m));
  EXPECT_NE(size, slide(m, n));
  EXPECT_EQ(size.substitute({{"n", 5}, {"m", 9}}), slide(5, 9));
  std::vector<Dim> symbols;
  size.collect_symbols(symbols);
  EXPECT_EQ(symbols.size(), 2);
}

TEST(Dim, LongSumsAndTheirProductsKeepTheirValuesAndBounds) {
  Dim sum = 0;
  Bindings values;
  for (int i = 0; i < 700; ++i) {
    const std::string name = "s" + std::to_string(i);
    sum = sum + Dim::symbol(name, 1, 3);
    values[name] = 2;
  }
  const Dim square = sum * sum;
  EXPECT_EQ(square.lower_bound(), 700 * 700);
  EXPECT_EQ(square.upper_bound(), 2100 * 2100);
  EXPECT_EQ(square.substitute(values), 1400 * 1400);
  EXPECT_FALSE(provably_at_most(sum, 2000));
}

struct Sample {
  Dim expression;
  int64_t value;
};

Sample random_sample(std::mt19937& bits, const Bindings& values, int depth) {
  if (depth == 0) {
    const Dim leaf = bits() % 2 ? Dim(static_cast<int64_t>(bits() % 13) - 4) : bits() % 2 ? n : m;
    return {leaf, leaf.substitute(values).value()};
  }
  const Sample a = random_sample(bits, values, depth - 1);
  const Sample b = random_sample(bits, values, static_cast<int>(bits() % depth));
  switch (bits() % 6) {
    case 0: return {a.expression + b.expression, a.value + b.value};
    case 1: return {a.expression - b.expression, a.value - b.value};
    case 2: return {a.expression * b.expression, a.value * b.value};
    case 3: return {min(a.expression, b.expression), std::min(a.value, b.value)};
    case 4: return {max(a.expression, b.expression), std::max(a.value, b.value)};
    default:
      if (b.value == 0) return a;
      return {floor_div(a.expression, b.expression), floor_div(a.value, b.value)};
  }
}

TEST(Dim, RandomExpressionsKeepTheirValueBoundsPartsAndText) {
  std::mt19937 bits(1);
  for (int i = 0; i < 5000; ++i) {
    const Bindings values{{"n", bits() % 20}, {"m", bits() % 20}};
    const auto [expression, value] = random_sample(bits, values, 4);
    SCOPED_TRACE(to_string(expression));
    ASSERT_EQ(expression.substitute(values).value(), value);
    ASSERT_LE(expression.lower_bound(), value);
    ASSERT_GE(expression.upper_bound(), value);
    const Sample other = random_sample(bits, values, 2);
    ASSERT_TRUE(value <= other.value || !provably_at_most(expression, other.expression));
    if (expression.is_static() || expression.is_symbol() || expression.upper_bound() < 0) continue;
    const DimParts parts = expression.parts();
    ASSERT_EQ(combine(parts.kind, parts.left, parts.right), expression);
    const Graph graph = parse_graph("input x: f32[" + to_string(expression) + "]");
    ASSERT_EQ(graph.inputs()[0].value.dim(0), expression);
  }
}

TEST(ClampSlice, SymbolicRangesAreThoseOfPython) {
  const std::optional<Dim> bounds[] = {std::nullopt, -9, -2, -1, 0, 1, 3, 9, INT64_MAX, INT64_MIN};
  for (const int64_t step : {1, 2, -1, -3}) {
    for (const auto& start : bounds) {
      for (const auto& end : bounds) {
        const SliceRange range = clamp_slice(n, start, end, step);
        for (int64_t size = 0; size < 6; ++size) {
          const auto place = [&](const std::optional<Dim>& bound, bool at_front) {
            const int64_t low = step > 0 ? 0 : -1;
            const int64_t index = bound ? bound->value() : at_front ? -99 : 99;
            return std::clamp(index < 0 ? index + size : index, low, size + low);
          };
          Ints expected;
          const int64_t stop = place(end, step < 0);
          for (int64_t i = place(start, step > 0); step > 0 ? i < stop : i > stop; i += step) {
            expected.push_back(i);
          }
          const Bindings sizes{{"n", size}};
          ASSERT_EQ(range.size.substitute(sizes).value(), expected.size());
          ASSERT_TRUE(expected.empty() || range.start.substitute(sizes) == expected[0]);
        }
      }
    }
  }
}

TEST(Unify, SolvesLinearSizesWithinBounds) {
  const Dim k = Dim::symbol("k", 2, 8);
  Bindings bindings;
  EXPECT_TRUE(unify({2 * k + 1, k}, {7, 3}, bindings));
  EXPECT_EQ(bindings.at("k"), 3);
  for (const int64_t size : {8, 19}) {
    bindings.clear();
    EXPECT_FALSE(unify({2 * k + 1}, {size}, bindings));
  }
}

}  // namespace
}  // namespace pippin
