// Chains of element-wise ops, each applied to the result of the last while that is in the cache.
#pragma once

#include <optional>
#include <vector>

#include "runtime/cpu/planner.h"

namespace pippin::cpu {

struct Link {
  std::string_view name;
  UnaryKernel unary = nullptr;
  float alpha = 0;
  float beta = 0;
  BinaryKernel binary = nullptr;
  Value operand;  // The other one, for a binary op.
  bool operand_is_first = false;

  void apply(Rows x, Rows other, const Block& out) const {
    if (unary) return unary(x, out, alpha, beta);
    operand_is_first ? binary(other, x, out) : binary(x, other, out);
  }
};

// Appends what `node` does to its operand `x`, rounding included. Returns false, having appended
// nothing, if there is no kernel for it, or if its other operand comes later.
bool append_links(Planner& planner, Node node, Value x, std::vector<Link>& links);

// Appends the rounding to `dtype`, if that is narrower than f32.
void append_rounding(const Kernels& kernels, DType dtype, std::vector<Link>& links);

// The element-wise ops after a step that makes its result in blocks of a matrix. They run on each
// block as it is finished, and the first ones in registers.
class Epilogue {
 public:
  // What the step's kernel can do by itself, with a `Finish`.
  enum class InRegisters : uint8_t { kNothing, kClamp, kAddAndClamp };

  // Takes over the nodes that follow, and allocates and binds the result of the last. The matrix
  // is the result of `node` in `order`, with the last axis as its columns. `bias` may be undefined.
  Epilogue(Planner& planner, Node node, const Ints& order, InRegisters in_registers,
           const View& bias, Step& step);

  // One that only adds a bias, if that, for a matrix that is no node's result.
  Epilogue(const View& matrix, Step& step, const View& bias = {})
      : columns_(matrix.shape[1]), matrix_(matrix), bias_(step.use(bias)) {
    step.use(matrix);
  }

  const View& matrix() const { return matrix_; }
  Block output(const Frame& frame, int64_t row, int64_t rows) const;
  Finish finish(const Frame& frame) const;

  bool ends_in_registers() const { return links_.empty(); }

  // Does the rest to `block`, which is the part of the matrix that begins at `row` and `column`.
  void apply(const Frame& frame, const Block& block, int64_t row, int64_t column) const;

 private:
  struct Operand {
    View view;  // As the matrix; undefined for a unary link.
    Rows at(const Frame& frame, int64_t row, int64_t column) const;
  };

  Value follow(Planner& planner, Value value, View& layout);
  void move_to_registers(const Kernels& kernels, InRegisters in_registers);

  int64_t columns_;
  View matrix_;
  Ref bias_;
  Operand addend_;
  float low_ = -kInfinity;
  float high_ = kInfinity;
  std::vector<Link> links_;
  std::vector<Operand> operands_;  // For each link.
};

}  // namespace pippin::cpu
