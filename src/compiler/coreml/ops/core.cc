#include "ir/ops/core.h"

#include "compiler/coreml/ops/table.h"
#include "ir/builder.h"
#include "ir/ops/control.h"

namespace pippin::coreml {
namespace {

// A float constant starts as fp32, and each reader asks for the type that it works in.
Lowered lower_constant(const Constant& op, const Site& site) {
  const DType dtype = working_type(site.dtype(), DType::kF32);
  if (op.value.size() == 0) return site.mil.full(site.shape(), 0, dtype);
  if (const auto value = uniform_value(site.node.result()))
    return site.mil.full(site.shape(), *value, dtype);
  return site.mil.constant(op.value, dtype);
}

Lowered lower_dim_tensor(const DimTensor& op, const Site& site) {
  return cast(site.mil.sizes(op.values), site.type().dtype);
}

Lowered lower_iota(const Iota& op, const Site& site) {
  return wrap_to(cast(iota(site.mil, op.count), site.type().dtype), op.dtype);
}

Lowered lower_assert(const Assert&, const Site&) {
  return decline("it is an assertion, and Core ML cannot stop a run");
}

Lowered lower_if(const If&, const Site&) {
  return decline("it chooses a branch at run time, which Pippin leaves to the CPU");
}

Lowered lower_loop(const Loop&, const Site&) {
  return decline("it is a loop, which Pippin leaves to the CPU");
}

}  // namespace

void add_core_lowerings(LoweringTable& table) {
  table.add(lower_constant);
  table.add(lower_dim_tensor);
  table.add(lower_iota);
  table.add(lower_assert);
  table.add(lower_if);
  table.add(lower_loop);
}

}  // namespace pippin::coreml
