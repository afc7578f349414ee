// Ops that look rows up by index: gather and resize.
#include <algorithm>
#include <cstring>

#include "base/require.h"
#include "eval/resize_taps.h"
#include "ir/ops/index.h"
#include "runtime/cpu/steps/elementwise.h"
#include "runtime/cpu/steps/rules.h"

namespace pippin::cpu {
namespace {

int64_t product(const Ints& sizes, int64_t begin, int64_t end) {
  return element_count(Ints(sizes.begin() + begin, sizes.begin() + end));
}

// Constant indices that are evenly spaced only select a slice.
bool plan_gather_as_slice(Planner& planner, const Gather& op, Node node) {
  if (!planner.constants().contains(node.input(1))) return false;
  const int64_t size = node.input(0).dim(op.axis).value();
  Ints indices = planner.constants().evaluate(node.input(1)).to_ints();
  for (int64_t& index : indices) {
    if (index < -size || index >= size) return false;
    if (index < 0) index += size;
  }
  const int64_t count = static_cast<int64_t>(indices.size());
  const int64_t step = count > 1 ? indices[1] - indices[0] : 1;
  for (int64_t i = 0; i < count; ++i) {
    if (indices[i] != indices[0] + i * step) return false;
  }
  const View slice = planner.view(node.input(0)).sliced(op.axis, indices[0], count, step);
  planner.bind(node.result(), planner.reshape(slice, sizes_of(node.result())));
  return true;
}

bool plan_gather(Planner& planner, const Gather& op, Node node) {
  const auto [x, index_value] = node.inputs<2>();
  const Ints shape = sizes_of(x);
  const int64_t size = shape[op.axis], inner = product(shape, op.axis + 1, x.rank());
  const View indices = planner.dense(index_value);
  const View result = planner.dense_result(node.result(), axis_range(0, node.result().rank()));
  const int64_t count = indices.size(), rows = result.size() / inner;
  const int64_t row_bytes = inner * size_of(result.dtype);
  const int64_t tasks = planner.tasks(rows, result.size() / 3 + 20 * rows);

  // An embedding table is read where it is stored, so only the rows in use are ever widened.
  const Tensor table = x.constant() ? *x.constant() : Tensor();
  const std::optional<StoredWeight> weight = table.defined() ? std::nullopt : stored_weight(x);
  Step step{.kernel = "gather"};
  const Ref source = step.use(table.defined() || weight ? View() : planner.dense(x));
  step.use(indices);
  step.use(result);
  step.run = [=, axis = op.axis, type = to_string(x.type())](const Frame& frame) {
    frame.split(rows, tasks, [&](int64_t begin, int64_t end, int) {
      for (int64_t row = begin; row < end; ++row) {
        const int64_t index = indices.dtype == DType::kI32
                                  ? frame.at<int32_t>(indices.ref())[row % count]
                                  : frame.at<int64_t>(indices.ref())[row % count];
        require(-size <= index && index < size, "index {} is out of range for axis {} of {}", index,
                axis, type);
        const int64_t from = row / count * size + (index < 0 ? index + size : index);
        std::byte* to = frame.at<std::byte>(result.ref()) + row * row_bytes;
        if (table.defined()) {
          table.read(from * inner, inner, result.dtype, to);
        } else if (weight) {
          weight->read(from * inner, inner, reinterpret_cast<float*>(to));
        } else {
          std::memcpy(to, frame.at<std::byte>(source) + from * row_bytes, row_bytes);
        }
      }
    });
  };
  planner.add(std::move(step));
  return true;
}

// `x` is dense in `order`, as is the result.
View resize_axis(Planner& planner, const Resize& op, const View& x, const Ints& order,
                 int position) {
  const int axis = static_cast<int>(order[position]);
  Ints shape = x.shape;
  const int64_t from = shape[axis], to = shape[axis] = op.sizes[axis].value();
  const View result = planner.allocate(DType::kF32, shape, order);
  const int64_t inner = product(permuted(shape, order), position + 1, x.rank());
  const int64_t rows = result.size() / inner;
  const eval::ResizeTaps taps = eval::resize_taps(op, axis, from, to);
  const int64_t tasks = planner.tasks(rows, result.size() / 3 + 10 * rows);

  Step step{.kernel = "resize", .flops = 2 * result.size() * taps.width};
  step.run = [=, blend = planner.kernels().blend_rows, in = step.use(x),
              out = step.use(result)](const Frame& frame) {
    frame.split(rows, tasks, [&](int64_t row, int64_t end, int) {
      while (row < end) {
        const int64_t first = row % to, count = std::min(end - row, to - first);
        blend({frame.at(in) + row / to * from * inner, inner}, &taps.indices[first * taps.width],
              &taps.weights[first * taps.width], taps.width,
              {frame.at(out) + row * inner, inner, count, inner});
        row += count;
      }
    });
  };
  planner.add(std::move(step));
  return result;
}

bool plan_resize(Planner& planner, const Resize& op, Node node) {
  if (!is_held_as_f32(node.result())) return false;
  const Ints order = planner.view(node.input(0)).order();
  const View source = planner.dense(node.input(0), order);
  View x = source;
  // Inner axes have the shortest rows, so they go first, before the others have grown.
  for (int position = x.rank() - 1; position >= 0; --position) {
    const int axis = static_cast<int>(order[position]);
    if (eval::resamples_axis(op, axis, x.shape[axis], op.sizes[axis].value())) {
      x = resize_axis(planner, op, x, order, position);
    }
  }
  planner.bind(node.result(), x);
  if (x != source && op.mode != Interpolation::kNearest) round_result(planner, node.result());
  return true;
}

}  // namespace

void add_gather_rules(RuleTable& rules) {
  rules.add(plan_gather_as_slice);
  rules.add(plan_gather);
  rules.add(plan_resize);
}

}  // namespace pippin::cpu
