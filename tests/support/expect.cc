#include "support/expect.h"

#include <cmath>
#include <cstdlib>
#include <filesystem>
#include <random>

#include "base/format.h"
#include "eval/interpreter.h"
#include "ir/text.h"

namespace pippin::test {
namespace {

// Every compile in a test checks the graph after each pass.
[[maybe_unused]] const int kChecksPasses = setenv("PIPPIN_CHECK_PASSES", "1", 1);

}  // namespace

Tensor random_tensor(DType dtype, Ints shape, uint32_t seed) {
  std::mt19937 bits(seed);
  std::vector<float> values(element_count(shape));
  for (float& value : values) {
    value = is_float(dtype) ? static_cast<float>(bits() >> 8) * 0x1p-23f - 1
                            : static_cast<float>(bits() % (dtype == DType::kBool ? 2 : 4));
  }
  return Tensor::of(std::move(shape), values).cast(dtype);
}

Tensors random_inputs(const Graph& graph, uint32_t seed) {
  Bindings sizes;
  int64_t next = 5;
  for (const Dim& symbol : input_symbols(graph)) {
    sizes[symbol.name()] = std::clamp(next++, symbol.lower_bound(), symbol.upper_bound());
  }
  Tensors inputs;
  for (const auto& [name, input] : graph.inputs()) {
    inputs.push_back(
        random_tensor(input.dtype(), input.shape().substitute(sizes).to_ints(), seed++));
  }
  return inputs;
}

Tensor tensor(std::string_view text) {
  return *parse_graph(format_text("output y = {}", text)).outputs()[0].value.constant();
}

::testing::AssertionResult agree(const Tensor& actual, const Tensor& expected, double tolerance) {
  if (type_of(actual) != type_of(expected)) {
    return ::testing::AssertionFailure() << format_text("{} is not {}", actual, expected);
  }
  const Tensor wide_actual = actual.cast(DType::kF64);
  const Tensor wide_expected = expected.cast(DType::kF64);
  const auto got = wide_actual.data<double>();
  const auto want = wide_expected.data<double>();
  double peak = 0;
  for (const double value : want)
    peak = std::isfinite(value) ? std::max(peak, std::abs(value)) : peak;
  const double allowed = is_float(expected.dtype()) ? tolerance * peak : 0;
  for (size_t i = 0; i < want.size(); ++i) {
    const bool same = got[i] == want[i] || (std::isnan(got[i]) && std::isnan(want[i]));
    if (!same && !(std::abs(got[i] - want[i]) <= allowed)) {
      return ::testing::AssertionFailure()
             << format_text("element {} of {} is {}, not {}", i, actual, got[i], want[i]);
    }
  }
  if (!is_float(expected.dtype()) && actual.to_ints() != expected.to_ints()) {
    return ::testing::AssertionFailure() << "integers differ beyond the precision of a double";
  }
  return ::testing::AssertionSuccess();
}

::testing::AssertionResult refuses(const std::function<void()>& body, std::string_view text) {
  try {
    body();
  } catch (const Error& error) {
    if (std::string_view(error.what()).find(text) != std::string_view::npos) {
      return ::testing::AssertionSuccess();
    }
    return ::testing::AssertionFailure() << "the message is: " << error.what();
  }
  return ::testing::AssertionFailure() << "nothing was thrown";
}

void expect_rewrite(const std::function<bool(Graph&)>& pass, std::string_view before,
                    std::string_view after) {
  const Graph original = parse_graph(before);
  Graph graph = original.clone();
  EXPECT_TRUE(pass(graph));
  verify(graph);
  EXPECT_EQ(to_text(graph), to_text(parse_graph(after)));

  const Tensors inputs = random_inputs(original);
  const Tensors expected = eval::run(original, inputs);
  const Tensors actual = eval::run(graph, inputs);
  ASSERT_EQ(actual.size(), expected.size());
  for (size_t i = 0; i < actual.size(); ++i) EXPECT_TRUE(agree(actual[i], expected[i]));
}

void expect_unchanged(const std::function<bool(Graph&)>& pass, std::string_view text) {
  Graph graph = parse_graph(text);
  EXPECT_FALSE(pass(graph));
  EXPECT_EQ(to_text(graph), to_text(parse_graph(text)));
}

ScratchFolder::ScratchFolder() : path_(std::filesystem::temp_directory_path() / "pippin-XXXXXX") {
  PIPPIN_CHECK(mkdtemp(path_.data()) != nullptr);
}

ScratchFolder::~ScratchFolder() {
  std::error_code ignored;
  std::filesystem::remove_all(path_, ignored);
}

std::string ScratchFolder::operator/(std::string_view name) const {
  return format_text("{}/{}", path_, name);
}

}  // namespace pippin::test
