// Assertions and seeded data that the tests of every layer share.
#pragma once

#include <gtest/gtest.h>

#include <functional>
#include <string>
#include <string_view>

#include "ir/graph.h"

namespace pippin::test {

// Floats in [-1, 1), integers in [0, 4), or bools.
Tensor random_tensor(DType dtype, Ints shape, uint32_t seed = 1);

// A tensor for each input; every symbol gets a different small size.
Tensors random_inputs(const Graph& graph, uint32_t seed = 1);

// From the text form: tensor("f32[2] {1, 2.5}").
Tensor tensor(std::string_view text);

// The same type and shape, equal integers, and floats within `tolerance` of the largest magnitude.
::testing::AssertionResult agree(const Tensor& actual, const Tensor& expected,
                                 double tolerance = 1e-5);

// Whether `body` throws an Error whose message contains `text`.
::testing::AssertionResult refuses(const std::function<void()>& body, std::string_view text);

// Checks that `pass` turns one graph into the other, and that both compute the same.
void expect_rewrite(const std::function<bool(Graph&)>& pass, std::string_view before,
                    std::string_view after);
void expect_unchanged(const std::function<bool(Graph&)>& pass, std::string_view text);

// A new folder, removed with its contents at the end of the test.
class ScratchFolder {
 public:
  ScratchFolder();
  ScratchFolder(const ScratchFolder&) = delete;
  ScratchFolder& operator=(const ScratchFolder&) = delete;
  ~ScratchFolder();

  std::string operator/(std::string_view name) const;

 private:
  std::string path_;
};

}  // namespace pippin::test
