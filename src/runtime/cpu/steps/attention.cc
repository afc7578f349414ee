// Attention in blocks, with a running softmax, so that the scores never leave the cache. Heads are
// read where they lie, by their strides.
#include <algorithm>

#include "ir/ops/matmul.h"
#include "runtime/cpu/steps/elementwise.h"
#include "runtime/cpu/steps/gemm.h"
#include "runtime/cpu/steps/rules.h"

namespace pippin::cpu {
namespace {

constexpr int64_t kQueryBlock = AttentionChoice::kMaxQueries;
constexpr int64_t kKeyBlock = AttentionChoice::kKeyBlock;

// One operand, as a matrix for each head.
struct Heads {
  Ref ref;
  Walk heads;
  int64_t stride = 0;  // From row to row.
  bool repeats = false;

  Heads() = default;
  Heads(const View& view, Step& step)
      : ref(step.use(view)),
        heads(Walk::over(view, 0, view.rank() - 2)),
        stride(view.strides[view.rank() - 2]),
        repeats(view.strides.back() == 0) {}

  float* row(const Frame& frame, int64_t head, int64_t index) const {
    return frame.at(ref) + heads.offset(head) + index * stride;
  }
};

View with_adjacent_columns(Planner& planner, Value value) {
  const View view = planner.view(value);
  return view.rank() == 0 || view.is_contiguous(view.rank() - 1) ? view : planner.dense(value);
}

std::optional<Heads> mask_of(Planner& planner, Node node, Step& step) {
  if (node.inputs().size() < 4) return std::nullopt;
  const Shape scores = node.input(0).shape().with(node.input(0).rank() - 1, node.input(1).dim(-2));
  return Heads(with_adjacent_columns(planner, node.input(3)).broadcast(scores.to_ints()), step);
}

// A decoder's step. Each key and value is used once, so they are read where they lie, unpacked.
void run_single_query(Planner& planner, const Attention& op, Node node, Step& step) {
  const auto operand = [&](int i) {
    return Heads(with_adjacent_columns(planner, node.input(i)), step);
  };
  const Heads queries = operand(0), keys = operand(1), values = operand(2);
  const std::optional<Heads> mask = mask_of(planner, node, step);
  const Heads result(planner.dense_result(node.result(), axis_range(0, node.result().rank())),
                     step);
  const int64_t count = op.causal ? 1 : node.input(1).dim(-2).value();
  const int64_t size = node.input(0).dim(-1).value(), value_size = node.result().dim(-1).value();
  const int64_t heads = queries.heads.count();
  step.flops = 2 * heads * count * (size + value_size);
  step.scratch_floats = count + size;
  const int64_t tasks = planner.tasks(heads, step.flops / 8);

  step.run = [=, &kernels = planner.kernels(),
              every_key = axis_range(0, count)](const Frame& frame) {
    const BinaryKernel multiply = kernels.binary(BinaryKind::kMul);
    frame.split(heads, tasks, [&](int64_t begin, int64_t end, int thread) {
      float *scores = frame.scratch(thread), *query = scores + count;
      for (int64_t head = begin; head < end; ++head) {
        multiply({queries.row(frame, head, 0)}, {&op.scale, 0, true}, {query, 0, 1, size});
        const Segment segment{0, size};
        for (int64_t first = 0; first < count; first += kKeyBlock) {
          const int64_t rows = std::min(kKeyBlock, count - first);
          const float* key_rows[kKeyBlock];
          key_rows[0] = keys.row(frame, head, first);
          for (int64_t i = 1; i < rows; ++i) key_rows[i] = key_rows[i - 1] + keys.stride;
          kernels.multiply_column(
              {key_rows, {&segment, 1}, query, query, {scores + first, 1, rows, 1}});
        }
        SoftmaxState state;
        float factor = 0;
        kernels.softmax_step({scores, 0, 1, count},
                             mask ? Rows{mask->row(frame, head, 0), 0, mask->repeats} : Rows(),
                             &state, &factor);
        const Block out{result.row(frame, head, 0), 0, 1, value_size};
        kernels.blend_rows({values.row(frame, head, 0), values.stride}, every_key.data(), scores,
                           count, out);
        factor = state.sum == 0 ? 0 : 1 / state.sum;
        multiply(out.as_rows(), {&factor, 0, true}, out);
      }
    });
  };
}

class TiledAttention {
 public:
  TiledAttention(Planner& planner, const Attention& op, Node node, Step& step)
      : kernels_(planner.kernels()), op_(op), query_count_(node.input(0).dim(-2).value()) {
    const View q = with_adjacent_columns(planner, node.input(0));
    const View k = planner.view(node.input(1)), v = planner.view(node.input(2));
    const int last = q.rank() - 1;
    key_panels_ = Panels::for_matrix(kernels_, q.shape[last], k.shape[last - 1]);
    value_panels_ = Panels::for_matrix(kernels_, k.shape[last - 1], v.shape[last]);
    Ints swap = axis_range(0, q.rank());
    std::swap(swap[last], swap[last - 1]);
    keys_ = step.use(pack_operand(planner, k.transposed(swap), key_panels_));
    values_ = step.use(pack_operand(planner, v, value_panels_));
    queries_ = Heads(q, step);
    mask_ = mask_of(planner, node, step);

    // In the queries' order, the heads are usually side by side again without a copy.
    Ints order = q.order();
    if (order.back() != last) order = axis_range(0, q.rank());
    result_ = Heads(planner.dense_result(node.result(), order), step);

    const int64_t heads = queries_.heads.count();
    step.flops = 2 * heads * query_count_ * key_panels_.columns * (q.shape[last] + v.shape[last]);
    const AttentionChoice choice = choose_attention(planner.threads(), heads, query_count_);
    step.choice = to_string(choice);
    blocks_ = choice.query_blocks;
    units_ = heads * blocks_;
    tasks_ = planner.tasks(units_, step.flops / (4 * kernels_.lanes)) > 1 ? units_ : 1;
    score_stride_ = conflict_free_pitch(kKeyBlock + key_panels_.width);
    step.scratch_floats = kQueryBlock * (score_stride_ + key_panels_.depth + value_panels_.columns);
  }

  void operator()(const Frame& frame) const {
    frame.split(units_, tasks_, [&](int64_t begin, int64_t end, int thread) {
      for (int64_t unit = begin; unit < end; ++unit) {
        const int64_t block = unit % blocks_, first = query_count_ * block / blocks_;
        attend(frame, unit / blocks_, first, query_count_ * (block + 1) / blocks_ - first,
               frame.scratch(thread));
      }
    });
  }

 private:
  void attend(const Frame& frame, int64_t head, int64_t first, int64_t count,
              float* scratch) const {
    // The scratch holds the scores, the scaled queries and the sums of values.
    const int64_t size = key_panels_.depth, value_size = value_panels_.columns;
    const Block queries{scratch + count * score_stride_, size, count, size};
    const Block out{queries.data + count * size, value_size, count, value_size};
    const BinaryKernel multiply = kernels_.binary(BinaryKind::kMul);
    multiply({queries_.row(frame, head, first), queries_.stride}, {&op_.scale, 0, true}, queries);
    const float *query_rows[kQueryBlock], *score_rows[kQueryBlock];
    for (int64_t i = 0; i < count; ++i) {
      query_rows[i] = queries.data + i * size;
      score_rows[i] = scratch + i * score_stride_;
    }
    const float* keys = frame.at(keys_) + head * key_panels_.size();
    const float* values = frame.at(values_) + head * value_panels_.size();
    SoftmaxState states[kQueryBlock];
    float factors[kQueryBlock];

    const int64_t visible = op_.causal ? ceil_div(first + count, key_panels_.width) : INT64_MAX;
    const int64_t panel_count = std::min(key_panels_.count, visible);
    for (int64_t panel = 0; panel < panel_count; panel += kKeyBlock / key_panels_.width) {
      const int64_t end = std::min(panel_count, panel + kKeyBlock / key_panels_.width);
      const int64_t key = key_panels_.first_column(panel);
      const Block scores{scratch, score_stride_, count, key_panels_.first_column(end) - key};
      compute_scores(query_rows, keys, panel, end, scores);
      if (op_.causal) hide_later_keys(scores, first - key);
      Rows mask;
      if (mask_) {
        mask = {mask_->row(frame, head, first) + (mask_->repeats ? 0 : key), mask_->stride,
                mask_->repeats};
      }
      kernels_.softmax_step(scores, mask, states, factors);
      if (key > 0) multiply(out.as_rows(), {factors, 1, true}, out);
      add_values(score_rows, values, key, scores.columns, out);
    }
    for (int64_t i = 0; i < count; ++i) factors[i] = states[i].sum == 0 ? 0 : 1 / states[i].sum;
    multiply(out.as_rows(), {factors, 1, true},
             {result_.row(frame, head, first), result_.stride, count, value_size});
  }

  void compute_scores(const float* const* queries, const float* keys, int64_t first, int64_t end,
                      const Block& scores) const {
    const Segment segment{0, key_panels_.depth};
    for (int64_t panel = first; panel < end; ++panel) {
      kernels_.multiply_panel({queries,
                               {&segment, 1},
                               keys + key_panels_.offset(panel),
                               keys + key_panels_.offset((panel + 1) % key_panels_.count),
                               {scores.data + (panel - first) * key_panels_.width, scores.stride,
                                scores.rows, key_panels_.padded_width(panel)}});
    }
  }

  // Row i sees the columns up to `diagonal` + i.
  static void hide_later_keys(const Block& scores, int64_t diagonal) {
    for (int64_t i = 0; i < scores.rows; ++i) {
      float* row = scores.data + i * scores.stride;
      std::fill(row + std::clamp<int64_t>(diagonal + i + 1, 0, scores.columns),
                row + scores.columns, -kInfinity);
    }
  }

  void add_values(const float* const* weights, const float* values, int64_t key, int64_t count,
                  const Block& out) const {
    const Segment segment{0, count};
    for (int64_t panel = 0; panel < value_panels_.count; ++panel) {
      const Block part{out.data + value_panels_.first_column(panel), out.stride, out.rows,
                       value_panels_.columns_in(panel)};
      const int64_t next = panel + 1 < value_panels_.count ? value_panels_.offset(panel + 1, key)
                                                           : value_panels_.offset(0, key + count);
      kernels_.multiply_panel({weights,
                               {&segment, 1},
                               values + value_panels_.offset(panel, key),
                               values + next,
                               part,
                               {.addend = key > 0 ? part.as_rows() : Rows()}});
    }
  }

  const Kernels& kernels_;
  Attention op_;
  int64_t query_count_;
  Panels key_panels_, value_panels_;
  Ref keys_, values_;
  Heads queries_, result_;
  std::optional<Heads> mask_;
  int64_t blocks_ = 1;  // Of the queries of one head.
  int64_t units_ = 1, tasks_ = 1;
  int64_t score_stride_ = 0;
};

bool plan_attention(Planner& planner, const Attention& op, Node node) {
  if (!is_held_as_f32(node.result())) return false;
  if (node.inputs().size() > 3 && !is_held_as_f32(node.input(3))) return false;
  Step step{.kernel = "attention"};
  if (node.input(0).dim(-2).value() == 1) {
    run_single_query(planner, op, node, step);
  } else {
    step.run = TiledAttention(planner, op, node, step);
  }
  planner.add(std::move(step));
  round_result(planner, node.result());
  return true;
}

}  // namespace

void add_attention_rules(RuleTable& rules) { rules.add(plan_attention); }

}  // namespace pippin::cpu
