#include "runtime/cpu/steps/panels.h"

#include <cstring>

namespace pippin::cpu {
namespace {

// Packs rows [first, first + count) of one panel. `rows` begins at row `first`, column 0.
void pack_rows(const Panels& panels, int64_t panel, Rows rows, int64_t first, int64_t count,
               float* packed) {
  const int64_t used = panels.columns_in(panel), width = panels.padded_width(panel);
  float* out = packed + panels.offset(panel, first);
  for (int64_t row = 0; row < count; ++row, out += width) {
    const float* in = rows.data + row * rows.stride + panels.first_column(panel);
    int64_t i = 0;
    for (; i + 8 <= used; i += 8) std::memcpy(out + i, in + i, 8 * sizeof(float));  // Inlined.
    for (; i < width; ++i) out[i] = i < used ? in[i] : 0;
  }
}

// `count` elements as f32: where they lie if they are stored so, and otherwise in `room`.
const float* read_floats(const StoredWeight& weight, int64_t first, int64_t count, float* room) {
  const std::byte* bytes = weight.elements.stored_bytes();
  const bool is_aligned = reinterpret_cast<uintptr_t>(bytes) % sizeof(float) == 0;
  if (weight.kind == StoredWeight::Kind::kFloats && weight.elements.is_stored_as(DType::kF32) &&
      is_aligned) {
    return reinterpret_cast<const float*>(bytes) + first;
  }
  weight.read(first, count, room);
  return room;
}

// `count` rows of `length`, as f32 and with their taps moved first. `buffer` is used as needed.
const float* read_weight_rows(const Kernels& kernels, const StoredWeight& weight, int64_t first,
                              int64_t count, int64_t length, int64_t taps,
                              std::vector<float>& buffer) {
  buffer.resize(std::max<size_t>(buffer.size(), (count + 1) * length));
  if (taps == 1) return read_floats(weight, first * length, count * length, buffer.data());
  float* room = buffer.data() + count * length;
  for (int64_t row = 0; row < count; ++row) {
    kernels.transpose({read_floats(weight, (first + row) * length, length, room), taps},
                      {buffer.data() + row * length, length / taps, taps, length / taps});
  }
  return buffer.data();
}

}  // namespace

void pack_floats(Planner& planner, const StoredWeight& weight, const Panels& panels,
                 const WeightLayout& layout, float* out, int64_t batch_size) {
  constexpr int64_t kBand = 32;  // Rows that are read at once from a depth-first weight.
  const Kernels& kernels = planner.kernels();
  const int64_t parts = layout.depth_first ? ceil_div(panels.depth, kBand) : panels.count;
  std::vector<std::vector<float>> buffers(planner.threads());
  planner.pool().parallel_for(layout.batches * parts, [&](int64_t task, int thread) {
    const int64_t batch = task / parts, part = task % parts;
    float* packed = out + batch * batch_size;
    if (layout.depth_first) {
      const int64_t first = part * kBand, count = std::min(kBand, panels.depth - first);
      const float* rows = read_weight_rows(kernels, weight, batch * panels.depth + first, count,
                                           panels.columns, layout.taps, buffers[thread]);
      for (int64_t panel = 0; panel < panels.count; ++panel) {
        pack_rows(panels, panel, {rows, panels.columns}, first, count, packed);
      }
    } else {
      pack_weight_columns(kernels, weight, batch * panels.columns, layout.taps, panels, part,
                          buffers[thread], packed + panels.offset(part));
    }
  });
}

Panels Panels::for_matrix(const Kernels& kernels, int64_t depth, int64_t columns) {
  return of_vectors(depth, columns, kernels.lanes, kernels.panel_vectors,
                    kernels.max_panel_vectors);
}

Panels Panels::of_vectors(int64_t depth, int64_t columns, int64_t lanes, int64_t vectors,
                          int64_t max_vectors) {
  // A narrow panel is slow, so the columns that are left over join the last one if they can.
  const int64_t spare = std::max<int64_t>(0, ceil_div(columns, lanes) - max_vectors);
  return {depth, columns, vectors * lanes, ceil_div(spare, vectors) + 1, lanes};
}

void pack_columns(const Kernels& kernels, const Panels& panels, int64_t panel, Rows columns,
                  float* out) {
  const int64_t used = panels.columns_in(panel), width = panels.padded_width(panel);
  if (used < width) std::fill_n(out, panels.depth * width, 0.0f);
  kernels.transpose(columns, {out, width, panels.depth, used});
}

void pack_weight_columns(const Kernels& kernels, const StoredWeight& weight, int64_t first_row,
                         int64_t taps, const Panels& panels, int64_t panel,
                         std::vector<float>& buffer, float* out) {
  constexpr int64_t kBand = 16;  // It fills whole cache lines, and stays in the cache meanwhile.
  const int64_t used = panels.columns_in(panel), width = panels.padded_width(panel);
  if (used < width) std::fill_n(out, panels.depth * width, 0.0f);
  for (int64_t done = 0; done < used; done += kBand) {
    const int64_t first = first_row + panels.first_column(panel) + done;
    const int64_t count = std::min(kBand, used - done);
    const float* columns =
        read_weight_rows(kernels, weight, first, count, panels.depth, taps, buffer);
    kernels.transpose({columns, panels.depth}, {out + done, width, panels.depth, count});
  }
}

View pack_operand(Planner& planner, const View& matrices, const Panels& panels) {
  const int depth_axis = matrices.rank() - 2, column_axis = depth_axis + 1;
  const bool by_columns = matrices.is_contiguous(depth_axis);
  const View source = by_columns || matrices.is_contiguous(column_axis)
                          ? matrices
                          : planner.dense(matrices, axis_range(0, matrices.rank()));
  const int64_t stride = source.strides[by_columns ? column_axis : depth_axis];
  const Walk batches = Walk::over(source, 0, depth_axis);
  Ints shape(source.shape.begin(), source.shape.begin() + depth_axis);
  shape.push_back(panels.size());
  const View packed = planner.allocate(DType::kF32, shape);

  const int64_t units = batches.count() * panels.count;
  const int64_t tasks = planner.tasks(units, packed.size() / 2);
  Step step{.kernel = "pack"};
  step.run = [=, &kernels = planner.kernels(), in = step.use(source),
              out = step.use(packed)](const Frame& frame) {
    frame.split(units, tasks, [&](int64_t begin, int64_t end, int) {
      for (int64_t unit = begin; unit < end; ++unit) {
        const int64_t batch = unit / panels.count, panel = unit % panels.count;
        const float* matrix = frame.at(in) + batches.offset(batch);
        float* to = frame.at(out) + batch * panels.size();
        if (by_columns) {
          pack_columns(kernels, panels, panel,
                       {matrix + panels.first_column(panel) * stride, stride},
                       to + panels.offset(panel));
        } else {
          pack_rows(panels, panel, {matrix, stride}, 0, panels.depth, to);
        }
      }
    });
  };
  planner.add(std::move(step));
  return packed;
}

View scale_depth(Planner& planner, const View& packed, const Panels& panels, const View& factors) {
  const View scaled = planner.allocate(DType::kF32, packed.shape);
  Step step{.kernel = "scale_weights", .flops = panels.size()};
  step.run = [=, multiply = planner.kernels().binary(BinaryKind::kMul), in = step.use(packed),
              by = step.use(factors), out = step.use(scaled)](const Frame& frame) {
    for (int64_t panel = 0; panel < panels.count; ++panel) {
      const int64_t offset = panels.offset(panel), width = panels.padded_width(panel);
      multiply({frame.at(in) + offset, width}, {frame.at(by), 1, true},
               {frame.at(out) + offset, width, panels.depth, width});
    }
  };
  planner.add(std::move(step));
  return scaled;
}

View pack_weight(Planner& planner, Value weight, const Panels& panels, const WeightLayout& layout) {
  if (planner.constants().contains(weight)) {
    const Ints recipe = {panels.depth, panels.columns, panels.width, layout.depth_first,
                         layout.taps};
    return planner.weight_from_stored(
        weight, "panels", recipe, [&](const StoredWeight& stored, WeightCache& cache) {
          const Tensor result = cache.allocate(layout.batches * panels.size());
          pack_floats(planner, stored, panels, layout, result.mutable_data<float>().data(),
                      panels.size());
          return result.reshaped({layout.batches, panels.size()});
        });
  }
  const int64_t rows = layout.depth_first ? panels.depth : panels.columns;
  const int64_t length = layout.depth_first ? panels.columns : panels.depth;
  const View split = planner.reshape(planner.view(weight),
                                     {layout.batches, rows, length / layout.taps, layout.taps});
  const View stored =
      planner.reshape(split.transposed({0, 1, 3, 2}), {layout.batches, rows, length});
  return pack_operand(planner, layout.depth_first ? stored : stored.transposed({0, 2, 1}), panels);
}

}  // namespace pippin::cpu
