// Linear layers whose weights have a scale for each block, or only four bits. The input is rounded
// as the layer runs, with a scale for each run of a row, unless it is codes already.
#include <algorithm>

#include "base/format.h"
#include "ir/ops/matmul.h"
#include "runtime/cpu/integer/cut.h"
#include "runtime/cpu/integer/output.h"
#include "runtime/cpu/integer/rules.h"
#include "runtime/cpu/integer/run_panels.h"

namespace pippin::cpu {
namespace {

// Where the rows of a layer's input lie once they are rounded.
struct RunOperand {
  Ref codes, runs, shifts;
  int64_t run_count, run_length;

  RunOperand(const RoundedRows& rows, const RunPanels& panels, Step& step)
      : codes(step.use(rows.codes)),
        runs(step.use(rows.runs)),
        shifts(step.use(rows.shifts)),
        run_count(panels.run_count),
        run_length(panels.run_length) {}

  RunRows at(const Frame& frame, int64_t row, int64_t rows) const {
    return {frame.at<int8_t>(codes) + row * run_count * run_length,
            frame.at<CodeRun>(runs) + row * run_count, rows, run_count, run_length};
  }
};

void copy_as_runs(const uint8_t* codes, int64_t depth, float scale, int weight_zero, RunRows row) {
  for (int64_t first = 0; first < depth; first += row.run_length) {
    const int64_t end = std::min(depth, first + row.run_length);
    int sum = 0;
    for (int64_t i = first; i < end; ++i) sum += row.codes[i] = static_cast<int8_t>(codes[i] - 128);
    *row.runs++ = {scale, -sum * weight_zero, scale * static_cast<float>(sum)};
  }
  std::fill(row.codes + depth, row.codes + row.run_count * row.run_length, 0);
}

RoundedRows round_rows(Planner& planner, Value x, const Coded* coded, const RunPanels& panels) {
  const int weight_zero = panels.kernel->weight_zero;
  RoundedRows& rounded =
      planner.coded().rounded[{x.id(), panels.run_length, weight_zero, coded != nullptr}];
  if (rounded.codes.defined()) return rounded;

  const Ints order = axis_range(0, x.rank());
  const View source = coded ? planner.dense(plain_codes(planner, x), order) : planner.dense(x);
  const int64_t depth = source.shape.back(), rows = source.size() / depth;
  rounded.codes = planner.allocate(DType::kI8, {rows, panels.run_count, panels.run_length});
  rounded.runs = planner.allocate(DType::kU8, {rows, panels.run_count, sizeof(CodeRun)});
  if (coded) rounded.shifts = planner.allocate(DType::kF32, {rows});

  Step step{.kernel = "quantize runs", .flops = source.size()};
  const std::optional coding =
      coded ? std::optional(input_coding(planner, *coded, step)) : std::nullopt;
  const int64_t tasks = planner.tasks(rows, source.size() / 2);
  step.run = [=, kernel = planner.kernels().integer->round_runs, in = step.use(source),
              out = RunOperand(rounded, panels, step)](const Frame& frame) {
    frame.split(rows, tasks, [&](int64_t begin, int64_t end, int) {
      if (!coding) {
        return kernel(frame.at(in) + begin * depth, depth, weight_zero,
                      out.at(frame, begin, end - begin));
      }
      for (int64_t row = begin; row < end; ++row) {
        const float scale = *coding->scale(frame, row);
        copy_as_runs(frame.at<uint8_t>(in) + row * depth, depth, scale, weight_zero,
                     out.at(frame, row, 1));
        frame.at(out.shifts)[row] = static_cast<float>(128 - coding->zero(frame, row)) * scale;
      }
    });
  };
  planner.add(std::move(step));
  return rounded;
}

struct RunLayer {
  RunPanels panels;
  ProductCut cut;
  RunOperand left;
  Ref packed;
  LayerOutput output;

  void operator()(const Frame& frame) const {
    cut.run(frame, [&](const ProductCut::Unit& unit, float* scratch) {
      const std::byte* weights = frame.at<std::byte>(packed);
      const float* shifts = frame.at(left.shifts);
      const Block out = output.room_for(frame, unit.row, unit.column,
                                        {scratch, cut.width, unit.rows, unit.columns});
      panels.kernel->multiply(
          {.left = left.at(frame, unit.row, unit.rows),
           .panel = weights + panels.panel_at(unit.column),
           .next = weights + panels.panel_at(unit.column + unit.columns),
           .has_offsets = panels.has_offsets,
           .row_shifts = shifts ? shifts + unit.row : nullptr,
           .column_totals = reinterpret_cast<const float*>(weights + panels.totals_at(unit.column)),
           .out = out,
           .finish = output.finish(frame, unit.row, unit.column)});
      output.complete(frame, out, unit.row, unit.column);
    });
  }
};

bool plan_run_linear(Planner& planner, const Linear& op, Node node) {
  const auto [x, weight_value, bias] = node.inputs<3>();
  const IntegerKernels* kernels = planner.kernels().integer;
  if (!kernels || !is_held_as_f32(x)) return false;
  const Coded* coded = find_dequantized(planner, x);
  if (!coded && !op.may_round_input) return false;
  const std::optional<IntegerWeight> weight = IntegerWeight::of(weight_value, op.transposed);
  const std::optional<RunPanels> panels = weight ? RunPanels::of(*kernels, *weight) : std::nullopt;
  // The kernel for whole bytes does not take a code of -128.
  if (!panels || (coded && weight->bits() > 4)) return false;

  const RoundedRows rounded = round_rows(planner, x, coded, *panels);
  const int64_t rows = rounded.codes.shape[0];
  const ProductCut cut =
      cut_product({.rows = rows,
                   .columns = weight->columns(),
                   .depth = weight->depth(),
                   .left_bytes = rounded.codes.size() + rounded.runs.size(),
                   .weight_bytes = panels->bytes()},
                  panels->kernel->tile, kernels->lanes, planner.kernels().cpu, planner.threads());
  Step step{.kernel = weight->bits() <= 4 ? "int4 gemm" : "int8 gemm",
            .choice = format_text("{}, runs of {}, {}", kernels->name, panels->run_length,
                                  to_string(cut)),
            .flops = 2 * rows * weight->columns() * weight->depth()};
  step.scratch_floats = cut.scratch_floats();
  step.run = RunLayer{
      .panels = *panels,
      .cut = cut,
      .left = {rounded, *panels, step},
      .packed = step.use(pack_run_panels(planner, weight_value, op.transposed, *weight, *panels)),
      .output = {planner, node, axis_range(0, x.rank()), planner.dense(bias), step}};
  planner.add(std::move(step));
  return true;
}

}  // namespace

void add_run_product_rules(RuleTable& rules) { rules.add(plan_run_linear); }

}  // namespace pippin::cpu
