#include "ir/ops/reduce.h"

#include <algorithm>
#include <limits>

#include "base/require.h"
#include "eval/kernels/table.h"
#include "eval/kernels/walk.h"
#include "eval/kernels/wide.h"

namespace pippin::eval {
namespace {

// The result of reducing no elements.
double identity_of(ReduceKind kind, DType dtype) {
  constexpr double kInfinity = std::numeric_limits<double>::infinity();
  switch (kind) {
    case ReduceKind::kProd: return 1;
    case ReduceKind::kMin: return kInfinity;  // An integer saturates.
    case ReduceKind::kMax: return dtype == DType::kBool ? 0 : -kInfinity;
    default: return 0;
  }
}

template <class T>
void reduce_row(ReduceKind kind, const T* in, int64_t length, T* out, int64_t out_step) {
  const auto each = [&](auto combine) {
    for (int64_t i = 0; i < length; ++i) out[i * out_step] = combine(out[i * out_step], in[i]);
  };
  switch (kind) {
    case ReduceKind::kProd: return each([](T a, T b) { return times(a, b); });
    case ReduceKind::kMin: return each([](T a, T b) { return smaller(a, b); });
    case ReduceKind::kMax: return each([](T a, T b) { return larger(a, b); });
    default: return each([](T a, T b) { return plus(a, b); });
  }
}

void reduce(const Reduce& op, const Tensor& x, Tensor& y) {
  Ints kept = x.shape();
  for (const int64_t axis : op.axes) kept[axis] = 1;
  const int64_t results = y.size(), count = x.size() / results;
  const Tensor identity = Tensor::full(DType::kF64, {}, identity_of(op.kind, y.dtype()));

  with_wide_type(x.dtype(), [&]<class T>(T) {
    const Elements<T> in(x), start(identity.cast(y.dtype()));
    const Result<T> out(y);
    std::fill_n<T*>(out, results, start[0]);
    for (Rows row(x.shape(), {broadcast_strides(kept, x.shape())}); row; row.next()) {
      reduce_row<T>(op.kind, in + row.position, row.length, out + row.offset[0], row.step[0]);
    }
    if (op.kind == ReduceKind::kMean && (count > 0 || is_float(x.dtype()))) {
      for (int64_t i = 0; i < results; ++i) out[i] /= static_cast<T>(count);
    }
  });
}

void arg_reduce(const ArgReduce& op, const Tensor& x, Tensor& y) {
  const AroundAxis axis(x.shape(), op.axis);
  require(axis.size > 0, "{} needs elements, but axis {} of {} is empty", op.kind, op.axis, x);
  const Result<int64_t> out(y);
  with_wide_type(x.dtype(), [&]<class T>(T) {
    const Elements<T> in(x);
    for (int64_t lane = 0; lane < axis.lane_count(); ++lane) {
      const T* values = in + axis.at(lane, 0);
      int64_t best = 0;
      for (int64_t i = 1; i < axis.size; ++i) {
        const T value = values[i * axis.inner], extreme = values[best * axis.inner];
        if (op.kind == ArgKind::kMax ? above(value, extreme) : below(value, extreme)) best = i;
      }
      out[lane] = best;
    }
  });
}

void cumulative(const Cumulative& op, const Tensor& x, Tensor& y) {
  const AroundAxis axis(x.shape(), op.axis);
  const bool is_sum = op.kind == CumulativeKind::kSum;
  with_wide_type(x.dtype(), [&]<class T>(T) {
    const Elements<T> in(x);
    const Result<T> out(y);
    for (int64_t lane = 0; lane < axis.lane_count(); ++lane) {
      T total = is_sum ? 0 : 1;
      for (int64_t step = 0; step < axis.size; ++step) {
        const int64_t i = axis.at(lane, op.reverse ? axis.size - 1 - step : step);
        const T next = is_sum ? plus(total, in[i]) : times(total, in[i]);
        out[i] = op.exclusive ? total : next;
        total = next;
      }
    }
  });
}

void top_k(const TopK& op, const Tensor& x, Tensor& values, Tensor& indices) {
  const AroundAxis from(x.shape(), op.axis), to(values.shape(), op.axis);
  const Result<int64_t> chosen(indices);
  Ints sources(values.size());
  with_wide_type(x.dtype(), [&]<class T>(T) {
    const Elements<T> in(x);
    for (int64_t lane = 0; lane < from.lane_count(); ++lane) {
      const T* row = in + from.at(lane, 0);
      const auto comes_first = [&](int64_t i, int64_t j) {
        const T a = row[i * from.inner], b = row[j * from.inner];
        if (above(a, b)) return op.largest;
        return above(b, a) ? !op.largest : i < j;
      };
      Ints order = axis_range(0, from.size);
      std::partial_sort(order.begin(), order.begin() + to.size, order.end(), comes_first);
      for (int64_t i = 0; i < to.size; ++i) {
        chosen[to.at(lane, i)] = order[i];
        sources[to.at(lane, i)] = from.at(lane, order[i]);
      }
    }
  });
  copy_runs(x, sources, 1, values);
}

}  // namespace

void add_reduce_kernels(KernelTable& table) {
  table.add<reduce>();
  table.add<arg_reduce>();
  table.add<cumulative>();
  table.add<top_k>();
}

}  // namespace pippin::eval
