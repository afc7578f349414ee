#include "ir/ops/core.h"

#include "base/message.h"
#include "base/require.h"
#include "eval/kernels/table.h"
#include "eval/kernels/walk.h"
#include "eval/kernels/wide.h"

namespace pippin::eval {
namespace {

void constant(const Constant& op, Tensor& y) { copy_elements(op.value, y); }

void dim_tensor(const DimTensor& op, Tensor& y) {
  const Result<int64_t> out(y);
  for (int64_t i = 0; i < y.size(); ++i) out[i] = op.values[i].value();
}

void bind_dims(const BindDims&, const Tensor& x, Tensor& y) { copy_elements(x, y); }

void iota(const Iota&, Tensor& y) {
  const Result<int64_t> out(y);
  for (int64_t i = 0; i < y.size(); ++i) out[i] = i;
}

void assert_all(const Assert& op, const Tensor& condition) {
  for (const bool holds : condition.data<bool>()) {
    if (!holds) fail("{}", printable_message(op.message));
  }
}

}  // namespace

void add_core_kernels(KernelTable& table) {
  table.add<constant>();
  table.add<dim_tensor>();
  table.add<bind_dims>();
  table.add<iota>();
  table.add<assert_all>();
}

}  // namespace pippin::eval
