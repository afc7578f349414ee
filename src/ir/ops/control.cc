#include "ir/ops/control.h"

#include "ir/graph.h"
#include "ir/ops/checks.h"

namespace pippin {
namespace {

void require_scalar(const TensorType& x, DType dtype, std::string_view role) {
  require(x == TensorType{dtype, {}}, "{} must be a scalar {}, not {}", role, dtype, x);
}

// Sizes are checked when the region runs: one that never does need not fit.
void require_kinds(const std::vector<NamedValue>& values, TypeSpan types, std::string_view role) {
  require(values.size() == types.size(), "{} number {}, not {}", role, values.size(), types.size());
  for (size_t i = 0; i < types.size(); ++i) {
    const TensorType& actual = values[i].value.type();
    require(actual.dtype == types[i].dtype && actual.rank() == types[i].rank(),
            "of {}, number {} is {}, which does not match {}", role, i, actual, types[i]);
  }
}

}  // namespace

Types If::infer(TypeSpan inputs) const {
  require(then_region && else_region, "a branch is missing");
  const size_t then_count = then_region->inputs().size();
  require(inputs.size() > then_count, "there are too few inputs");
  require_scalar(inputs[0], DType::kBool, "the condition");
  require_kinds(then_region->inputs(), inputs.subspan(1, then_count), "the then-branch's inputs");
  require_kinds(else_region->inputs(), inputs.subspan(1 + then_count), "the else-branch's inputs");
  require_kinds(then_region->outputs(), results, "the then-branch's results");
  require_kinds(else_region->outputs(), results, "the else-branch's results");
  return results;
}

Types Loop::infer(TypeSpan inputs) const {
  require(body != nullptr, "the body is missing");
  require(0 <= carried_count && carried_count <= std::ssize(inputs) - 2 &&
              carried_count <= std::ssize(results),
          "there are too few inputs or results for {} carried values", carried_count);
  require_scalar(inputs[0], DType::kI64, "the limit");
  require_scalar(inputs[1], DType::kBool, "the condition");
  Types body_inputs(inputs.begin(), inputs.end());
  body_inputs.erase(body_inputs.begin() + 1);
  require_kinds(body->inputs(), body_inputs, "the body's inputs");

  Types body_outputs{inputs[1]};
  for (int i = 0; i < std::ssize(results); ++i) {
    const TensorType& result = results[i];
    const bool carried = i < carried_count;
    require(carried ? result.dtype == inputs[2 + i].dtype && result.rank() == inputs[2 + i].rank()
                    : result.rank() > 0,
            "result {} cannot be {}", i, result);
    body_outputs.push_back({result.dtype, result.shape.from(carried ? 0 : 1)});
  }
  require_kinds(body->outputs(), body_outputs, "the body's results");
  return results;
}

}  // namespace pippin
