// Convolutions and linear layers on codes. As for floats, nothing is unfolded: an output pixel's
// row is the segments of the padded, channels-last input that lie under its window.
#include <algorithm>
#include <cstring>

#include "base/format.h"
#include "ir/ops/matmul.h"
#include "runtime/cpu/integer/code_panels.h"
#include "runtime/cpu/integer/cut.h"
#include "runtime/cpu/integer/excess.h"
#include "runtime/cpu/integer/output.h"
#include "runtime/cpu/integer/rules.h"
#include "runtime/cpu/steps/image.h"

namespace pippin::cpu {
namespace {

// Each product is at most 255 * 255, and their sum must fit 31 bits.
constexpr int64_t kDeepestProduct = 33'000;
constexpr int64_t kLargestImage = 1 << 30;  // Offsets into it have 32 bits.

// A window's walk over codes that are dense as [batch, height, width, channels].
struct CodeImage {
  int64_t batch = 1;
  WindowAxis y, x;
  int64_t channels = 0;

  static int64_t padded_size(const WindowAxis& axis) {
    return std::max(axis.pad + axis.in_size, (axis.out_size - 1) * axis.stride + axis.span());
  }
  int64_t line_size() const { return padded_size(x) * channels; }
  int64_t size() const { return batch * padded_size(y) * line_size(); }
  bool is_padded() const { return padded_size(y) != y.in_size || padded_size(x) != x.in_size; }
};

// `zero` is staged already.
void fill_staged(const CodeKernel& kernel, int zero, int64_t count, std::byte* staged) {
  if (kernel.staged_size == 1) {
    std::memset(staged, zero, count);
  } else {
    std::fill_n(reinterpret_cast<int16_t*>(staged), count, zero);
  }
}

void stage_line(const CodeKernel& kernel, const CodeImage& image, const uint8_t* codes, int zero,
                std::byte* staged) {
  const int64_t before = image.x.pad * image.channels, count = image.x.in_size * image.channels;
  fill_staged(kernel, zero, before, staged);
  staged += before * kernel.staged_size;
  if (kernel.stage) {
    kernel.stage(codes, count, staged);
  } else {
    std::memcpy(staged, codes, count);
  }
  fill_staged(kernel, zero, image.line_size() - before - count,
              staged + count * kernel.staged_size);
}

// Adds a step that pads the image with its zero point, in the form that the kernel reads. A last
// group may reach past the end, where it meets weights of zero.
View stage_image(Planner& planner, const CodeKernel& kernel, const CodeImage& image,
                 const View& codes, const Coded& coded) {
  const View staged =
      planner.allocate(DType::kU8, {(image.size() + kernel.tile.group) * kernel.staged_size});
  const int64_t height = CodeImage::padded_size(image.y), lines = image.batch * height;
  const int64_t tasks = planner.tasks(lines, image.size() / 16);
  Step step{.kernel = "stage"};
  const InputCoding coding = input_coding(planner, coded, step);
  step.run = [=, staged_zero = planner.kernels().integer->staged_zero, in = step.use(codes),
              out = step.use(staged)](const Frame& frame) {
    frame.split(lines, tasks, [&](int64_t begin, int64_t end, int) {
      const int zero = coding.zero(frame) - staged_zero;
      for (int64_t line = begin; line < end; ++line) {
        const int64_t y = line % height - image.y.pad, source = line / height * image.y.in_size + y;
        std::byte* to = frame.at<std::byte>(out) + line * image.line_size() * kernel.staged_size;
        if (y < 0 || y >= image.y.in_size) {
          fill_staged(kernel, zero, image.line_size(), to);
        } else {
          stage_line(kernel, image,
                     frame.at<uint8_t>(in) + source * image.x.in_size * image.channels, zero, to);
        }
      }
    });
  };
  planner.add(std::move(step));
  return staged;
}

// In elements.
std::vector<Segment> segments_under_window(const CodeImage& image, int64_t channels) {
  std::vector<Segment> segments;
  for (int64_t y = 0; y < image.y.taps; ++y) {
    for (int64_t x = 0; x < image.x.taps; ++x) {
      const int64_t offset =
          y * image.y.dilation * image.line_size() + x * image.x.dilation * image.channels;
      if (segments.empty() || segments.back().offset + segments.back().length != offset) {
        segments.push_back({offset, 0});
      }
      segments.back().length += channels;
    }
  }
  return segments;
}

Tensor window_offsets(const CodeImage& image, int64_t element_size) {
  const Tensor offsets =
      Tensor::empty(DType::kU32, {image.batch * image.y.out_size * image.x.out_size});
  uint32_t* next = offsets.mutable_data<uint32_t>().data();
  for (int64_t b = 0; b < image.batch; ++b) {
    for (int64_t y = 0; y < image.y.out_size; ++y) {
      const int64_t line = b * CodeImage::padded_size(image.y) + y * image.y.stride;
      const int64_t first = line * image.line_size(), step = image.x.stride * image.channels;
      for (int64_t x = 0; x < image.x.out_size; ++x) *next++ = (first + x * step) * element_size;
    }
  }
  return offsets;
}

struct CodeLayer {
  const IntegerKernels* kernels;
  CodePanels panels;
  ProductCut cut;
  std::vector<Segment> segments;  // As the kernel takes them.
  int64_t group_stride;           // In the left operand, in bytes.
  Ref left, row_offsets, packed, excess;
  InputCoding input;
  LayerOutput output;

  void operator()(const Frame& frame) const {
    cut.run(frame, [&](const ProductCut::Unit& unit, float* scratch) {
      run_unit(frame, unit, reinterpret_cast<int32_t*>(scratch));
    });
  }

  // The sums of (code - zero) * weight, for columns of one panel.
  void multiply(const Frame& frame, const ProductCut::Unit& unit, const std::byte* group,
                int64_t column, const Sums& sums, int32_t* row_terms) const {
    const auto minus_zero = [&](int64_t row) {
      return kernels->staged_zero - input.zero(frame, row);
    };
    const auto* column_sums = reinterpret_cast<const int32_t*>(group + panels.sums_at(column));
    const int64_t next = std::min(column + panels.width, panels.padded_columns());
    const CodeProduct product{.left = frame.at<std::byte>(left) + unit.group * group_stride,
                              .row_offsets = frame.at<uint32_t>(row_offsets) + unit.row,
                              .segments = segments,
                              .panel = group + panels.panel_at(column),
                              .next = group + panels.panel_at(next),
                              .start = {column_sums, input.by_row ? 0 : minus_zero(0)},
                              .out = sums};
    panels.kernel->multiply(product);
    if (panels.lacks_excess && column < panels.columns) {
      add_excess(frame.at<int32_t>(excess), unit.group * cut.panels + unit.panel, product,
                 panels.lanes);
    }
    if (!input.by_row) return;
    for (int64_t i = 0; i < unit.rows; ++i) row_terms[i] = minus_zero(unit.row + i);
    kernels->add_outer_product(row_terms, column_sums, sums);
  }

  void run_unit(const Frame& frame, const ProductCut::Unit& unit, int32_t* scratch) const {
    const std::byte* group = frame.at<std::byte>(packed) + unit.group * panels.group_bytes();
    const Sums sums{scratch, unit.rows, unit.columns};
    const Sums totals{scratch + unit.rows * cut.width, unit.rows, 1};
    int32_t* row_terms = totals.data + unit.rows * panels.lanes;
    multiply(frame, unit, group, unit.column, sums, row_terms);
    if (panels.has_offsets) {
      if (!unit.follows_same_rows)
        multiply(frame, unit, group, panels.ones_column(), totals, row_terms);
      for (int64_t i = 0; i < unit.rows; ++i) row_terms[i] = totals.data[i * panels.lanes];
      kernels->add_outer_product(
          row_terms, reinterpret_cast<const int32_t*>(group + panels.offsets_at(unit.column)),
          sums);
    }
    const SumScales scales{reinterpret_cast<const float*>(group + panels.scales_at(unit.column)),
                           input.scale(frame, unit.row), input.by_row};
    output.write(frame, sums, scales, unit.row, unit.group * panels.columns + unit.column);
  }
};

struct CodeLayerRequest {
  std::string kernel;
  CodeImage image;
  int64_t groups = 1;
  bool depth_first = false;
  Ints order;  // Of the input and of the result.
};

bool add_code_layer(Planner& planner, Node node, const CodeLayerRequest& request) {
  const auto [x, weight_value, bias] = node.inputs<3>();
  const std::optional<IntegerWeight> weight = IntegerWeight::of(weight_value, request.depth_first);
  const CodeImage& image = request.image;
  if (!weight || weight->block() != weight->depth() || !weight->has_whole_zeros() ||
      weight->depth() > kDeepestProduct || image.size() > kLargestImage) {
    return false;
  }
  const IntegerKernels& kernels = *planner.kernels().integer;
  const Coded& coded = *find_coded(planner, x);
  const int64_t channels = image.channels / request.groups;
  std::vector<Segment> segments = segments_under_window(image, channels);
  Ints lengths;
  for (const Segment& segment : segments) lengths.push_back(segment.length);
  const auto panels_for = [&](const CodeKernel& kernel) {
    return CodePanels(kernels, kernel, *weight, request.groups, lengths);
  };
  std::optional<View> excess;
  if (kernels.small_pairs.multiply) {
    excess = list_excess(planner, weight_value, request.depth_first, *weight,
                         panels_for(kernels.small_pairs));
  }
  const CodeKernel& kernel = excess ? kernels.small_pairs : kernels.codes;
  const CodePanels panels = panels_for(kernel);
  for (Segment& segment : segments) {
    segment = {segment.offset * kernel.staged_size, ceil_div(segment.length, kernel.tile.group)};
  }

  View left = planner.dense(plain_codes(planner, x), request.order);
  if (kernel.stage || image.is_padded() || panels.padded_depth != weight->depth()) {
    left = stage_image(planner, kernel, image, left, coded);
  }
  const View offsets = planner.constant(window_offsets(image, kernel.staged_size));
  const ProductCut cut =
      cut_product({.groups = request.groups,
                   .rows = offsets.size(),
                   .columns = panels.columns,
                   .depth = weight->depth(),
                   .left_bytes = left.size() / request.groups,
                   .weight_bytes = panels.group_bytes()},
                  kernel.tile, kernels.lanes, planner.kernels().cpu, planner.threads());

  Step step{
      .kernel = request.kernel,
      .choice = format_text("{}{}, {}", kernels.name, excess ? " on bytes" : "", to_string(cut)),
      .flops = 2 * offsets.size() * weight->columns() * weight->depth()};
  step.scratch_floats = cut.scratch_floats() / cut.width * (cut.width + kernels.lanes + 1);
  step.run = CodeLayer{.kernels = &kernels,
                       .panels = panels,
                       .cut = cut,
                       .segments = segments,
                       .group_stride = channels * kernel.staged_size,
                       .left = step.use(left),
                       .row_offsets = step.use(offsets),
                       .packed = step.use(pack_code_panels(planner, weight_value,
                                                           request.depth_first, *weight, panels)),
                       .excess = step.use(excess.value_or(View())),
                       .input = input_coding(planner, coded, step),
                       .output = {planner, node, request.order, planner.dense(bias), step}};
  planner.add(std::move(step));
  return true;
}

bool plan_code_conv(Planner& planner, const Conv& op, Node node) {
  const Value x = node.input(0);
  const Coded* coded = find_dequantized(planner, x);
  if (!coded || has_scale_by_row(*coded) || op.window.rank() > 2) return false;
  const Ints kernel = kernel_shape(node.input(1));
  const ImageWindow window(node, op.window, kernel);
  return add_code_layer(
      planner, node,
      {.kernel = element_count(kernel) == 1 ? "integer pointwise" : "integer conv",
       .image = {x.dim(0).value(), window.y, window.x, x.dim(1).value()},
       .groups = op.groups,
       .order = channels_last(x.rank())});
}

bool plan_code_linear(Planner& planner, const Linear& op, Node node) {
  const Value x = node.input(0);
  if (!find_dequantized(planner, x)) return false;
  const int64_t depth = x.dim(-1).value();
  return add_code_layer(planner, node,
                        {.kernel = "integer gemm",
                         .image = {.batch = element_count(sizes_of(x)) / depth, .channels = depth},
                         .depth_first = op.transposed,
                         .order = axis_range(0, x.rank())});
}

}  // namespace

void add_code_product_rules(RuleTable& rules) {
  rules.add(plan_code_conv);
  rules.add(plan_code_linear);
}

}  // namespace pippin::cpu
