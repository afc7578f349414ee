#include "compiler/coreml/checks.h"

#include <algorithm>
#include <cmath>

#include "base/format.h"
#include "compiler/coreml/tensor_ops.h"
#include "ir/ops/core.h"

namespace pippin::coreml {
namespace {

// Adds a zero that exists only if the checks pass, so that Core ML cannot leave them out.
Var stopping(const Var& output, const Var& failed) {
  const Var zero = gather(failed.mil->ints({0, 1}), 0, failed * 2, /*validate=*/true);
  const DType dtype = is_float(output.dtype) ? output.dtype : DType::kI32;
  return cast(cast(output, dtype) + cast(zero, dtype), output.dtype);
}

Var spoiling(const Var& output, const Var& failed) {
  if (!is_float(output.dtype)) return select(failed < 1, output, like(output, INT32_MIN));
  // A `select` may be computed as a weighted sum, which would let the NaN through on every run.
  const Var table = failed.mil->constant(Tensor::of<float>({2}, {0, NAN}), output.dtype);
  return output + gather(table, 0, failed);
}

}  // namespace

void Checks::add(Node assertion, const Var& condition) {
  if (condition.fill() == 1.0 || condition.shape.element_count() == 0) return;
  const Var passed = reduce("reduce_min", flatten(cast(condition, DType::kI32)), {0});
  std::string message = assertion.as<Assert>()->message;
  // One that was read from a package has no source, and its message names the place already.
  if (!assertion.source().name.empty()) message = format_text("{}: {}", assertion, message);
  checks_.push_back({std::move(message), like(passed, 1) - passed});
}

void Checks::guard(Vars& outputs) const {
  if (checks_.empty()) return;
  mil_.set_source(std::make_shared<const Source>(Source{.name = "checks"}));
  Var failed = checks_[0].failed;
  for (const Check& check : std::span(checks_).subspan(1)) failed = maximum(failed, check.failed);
  if (!mil_.supports(kStopsRunsSince)) {
    for (Var& output : outputs) output = spoiling(output, failed);
    return;
  }
  Var& smallest = *std::ranges::min_element(
      outputs, {}, [](const Var& output) { return output.shape.element_count().upper_bound(); });
  smallest = stopping(smallest, failed);
}

void Checks::name() {
  for (const Check& check : checks_) mil_.output(mil_.claim_name("check"), check.failed);
}

void Checks::record(mil::Function& function) const {
  std::vector<std::string>& outputs = function.body.outputs;
  const size_t first = outputs.size() - checks_.size();
  for (size_t i = 0; i < checks_.size(); ++i)
    function.checks[outputs[first + i]] = checks_[i].message;
  outputs.resize(first);
}

}  // namespace pippin::coreml
