#include "driver/judge/rows.h"

#include <algorithm>
#include <cmath>
#include <optional>

#include "driver/judge/lineage.h"
#include "driver/judge/values.h"
#include "ir/ops/reduce.h"
#include "ir/ops/suppress.h"

namespace pippin {
namespace {

constexpr int64_t kMostPairs = 1 << 27;  // Pairing tries every row against every other.

// Outputs that have one row for each thing that was picked.
struct Picked {
  struct Member {
    size_t output = 0;
    int axis = 0;  // Of the rows. Each index of the axes before it has its own set.
  };

  int64_t rows = 0;  // In each set, as the source has them.
  int64_t sets = 1;
  bool is_ranked = false;          // They are the best few in order, and not all that pass.
  std::vector<double> thresholds;  // Those that the scores may have had to pass.
  std::vector<Member> members;
};

using Row = std::vector<double>;
using RowPairs = std::vector<std::pair<int64_t, int64_t>>;  // Expected, and actual.

// One set's rows, with the columns of all its outputs side by side.
struct RowTable {
  std::vector<Row> expected;
  std::vector<Row> actual;
  Row slack;  // By column: how far apart two values may be and still tie. 0 for integers.
};

int64_t sets_before(const Tensor& tensor, int axis) {
  return element_count(Ints(tensor.shape().begin(), tensor.shape().begin() + axis));
}

std::vector<double> thresholds_of(const std::vector<Node>& decisions) {
  std::vector<double> thresholds;
  for (const Node decision : decisions) {
    const Values operands =
        decision.as<NonMaxSuppression>() ? Values{decision.inputs().back()} : decision.inputs();
    for (const Value operand : operands) {
      const Tensor* constant = operand.constant();
      if (constant && constant->size() == 1) thresholds.push_back(constant->at(0));
    }
  }
  return thresholds;
}

bool differ_only_in_rows(const Tensor& actual, const Tensor& expected, int axis) {
  if (actual.dtype() != expected.dtype() || actual.rank() != expected.rank()) return false;
  Ints shape = actual.shape();
  shape[axis] = expected.shape()[axis];
  return shape == expected.shape();
}

// The rows lie along the first axis that is as long as a top-k, or whose size depends on data.
std::vector<Picked> find_picked(const Evidence& evidence) {
  Bindings sizes;
  bind_inputs(evidence.source, evidence.inputs, sizes);
  std::vector<Picked> all;
  for (size_t output = 0; output < evidence.expected.size(); ++output) {
    const Value value = evidence.source.outputs()[output].value;
    const Tensor& expected = evidence.expected[output];
    const std::vector<Node> decisions = decisions_behind(value);
    for (int axis = 0; axis < std::min(value.rank(), expected.rank()); ++axis) {
      const Dim& count = value.dim(axis);
      const bool is_ranked = count != 1 && std::ranges::any_of(decisions, [&](Node node) {
                               return node.as<TopK>() && node.as<TopK>()->k == count;
                             });
      const bool is_fixed = count.substitute(sizes).is_static();
      if (is_fixed && !is_ranked) continue;
      const Tensor& actual = evidence.actual[output];
      if (!differ_only_in_rows(actual, expected, axis)) break;
      if (is_fixed && actual.shape() != expected.shape()) break;
      const int64_t sets = sets_before(expected, axis);
      // Two selections by one mask may each have their own symbol for its count.
      const int64_t rows = expected.shape()[axis];
      auto picked = std::ranges::find_if(all, [&](const Picked& other) {
        return other.rows == rows && other.sets == sets && other.is_ranked == is_ranked;
      });
      if (picked == all.end()) picked = all.insert(picked, {rows, sets, is_ranked});
      std::ranges::copy(thresholds_of(decisions), std::back_inserter(picked->thresholds));
      picked->members.push_back({output, axis});
      break;
    }
  }
  return all;
}

int64_t row_width(const Tensor& tensor, int axis) {
  return element_count(Ints(tensor.shape().begin() + axis + 1, tensor.shape().end()));
}

// Nothing if the outputs do not have the same number of rows.
std::optional<std::vector<Row>> read_rows(const Tensors& outputs, const Picked& picked,
                                          int64_t set) {
  std::vector<Row> rows(outputs[picked.members[0].output].shape()[picked.members[0].axis]);
  for (const auto& [output, axis] : picked.members) {
    const Tensor& tensor = outputs[output];
    if (tensor.shape()[axis] != std::ssize(rows)) return std::nullopt;
    const int64_t width = row_width(tensor, axis);
    for (int64_t at = set * std::ssize(rows) * width; Row& row : rows) {
      for (int64_t column = 0; column < width; ++column) row.push_back(tensor.at(at++));
    }
  }
  return rows;
}

std::optional<RowTable> read_table(const Evidence& evidence, const Picked& picked, int64_t set,
                                   double min_psnr) {
  auto expected = read_rows(evidence.expected, picked, set);
  auto actual = read_rows(evidence.actual, picked, set);
  if (!expected || !actual || std::ssize(*expected) * std::ssize(*actual) > kMostPairs)
    return std::nullopt;
  RowTable table{*std::move(expected), *std::move(actual)};
  for (const auto& [output, axis] : picked.members) {
    const Tensor& tensor = evidence.expected[output];
    for (int64_t i = row_width(tensor, axis); i > 0; --i) {
      double peak = 0;
      for (const Row& row : table.expected.empty() ? table.actual : table.expected)
        peak = std::max(peak, std::abs(row[table.slack.size()]));
      table.slack.push_back(is_float(tensor.dtype()) ? peak * tolerance_of(min_psnr) : 0);
    }
  }
  return table;
}

// In slacks, by the column in which they differ most. It stops counting once it passes `limit`.
double row_distance(const Row& a, const Row& b, const Row& slack, double limit) {
  double distance = 0;
  for (size_t column = 0; column < a.size() && distance < limit; ++column) {
    if (a[column] == b[column]) continue;
    const double apart = std::abs(a[column] - b[column]) / slack[column];
    distance = std::isnan(apart) ? INFINITY : std::max(distance, apart);
  }
  return distance;
}

// The closest pairs are made first, so that a row whose twin was cut does not take a neighbour's.
RowPairs pair_rows(const RowTable& table) {
  constexpr double kFarthest = 4;
  std::vector<bool> taken(table.actual.size());
  const auto nearest = [&](int64_t row) {
    std::pair<double, int64_t> best{kFarthest, -1};
    for (int64_t other = 0; other < std::ssize(table.actual); ++other) {
      if (taken[other]) continue;
      const double distance =
          row_distance(table.expected[row], table.actual[other], table.slack, best.first);
      if (distance < best.first) best = {distance, other};
    }
    return best;
  };
  std::vector<std::pair<double, int64_t>> order;
  for (int64_t row = 0; row < std::ssize(table.expected); ++row)
    order.emplace_back(nearest(row).first, row);
  std::ranges::sort(order);
  RowPairs pairs;
  for (const auto& [distance, row] : order) {
    const int64_t twin = nearest(row).second;
    if (twin < 0) continue;
    taken[twin] = true;
    pairs.emplace_back(row, twin);
  }
  std::ranges::sort(pairs);
  return pairs;
}

// Whether the source's rows are sorted by this column, and each place has the score that it should.
bool ranks_both(const RowTable& table, size_t column) {
  const auto score = [&](const Row& row) { return row[column]; };
  const std::vector<Row>& rows = table.expected;
  if (rows.empty() || table.slack[column] == 0 || score(rows.front()) == score(rows.back()))
    return false;
  for (size_t i = 0; i < std::min(rows.size(), table.actual.size()); ++i) {
    if (!(std::abs(score(rows[i]) - score(table.actual[i])) <= table.slack[column])) return false;
  }
  return std::ranges::is_sorted(rows, std::less(), score) ||
         std::ranges::is_sorted(rows, std::greater(), score);
}

// Whether every row without a twin has a score, in this column, that ties with the cut.
bool strays_are_at(double cut, size_t column, const RowTable& table, const RowPairs& pairs) {
  std::vector<bool> has_twin[] = {std::vector<bool>(table.expected.size()),
                                  std::vector<bool>(table.actual.size())};
  for (const auto& [row, twin] : pairs) has_twin[0][row] = has_twin[1][twin] = true;
  bool any_above = false;
  bool any_below = false;
  for (int side = 0; side < 2; ++side) {
    const std::vector<Row>& rows = side == 0 ? table.expected : table.actual;
    for (size_t row = 0; row < rows.size(); ++row) {
      const double beyond = rows[row][column] - cut;
      if (std::abs(beyond) <= table.slack[column]) continue;
      if (!has_twin[side][row]) return false;
      (beyond > 0 ? any_above : any_below) = true;
    }
  }
  return table.slack[column] > 0 && !(any_above && any_below);  // A cut has rows on one side.
}

bool ties_explain(const RowTable& table, const RowPairs& pairs, const Picked& picked) {
  const size_t strays = table.expected.size() + table.actual.size() - 2 * pairs.size();
  // Where every score ties with the cut, any rows at all would pass.
  if (strays > std::max<size_t>(pairs.size(), 1)) return false;
  if (strays == 0 && !picked.is_ranked) return true;
  for (size_t column = 0; column < table.slack.size(); ++column) {
    std::vector<double> cuts = picked.thresholds;
    if (picked.is_ranked) {
      if (!ranks_both(table, column)) continue;
      if (strays == 0) return true;
      cuts.push_back(table.expected.back()[column]);
    }
    for (const double cut : cuts) {
      if (strays_are_at(cut, column, table, pairs)) return true;
    }
  }
  return false;
}

// These rows, which are counted through all the sets, as one set.
Tensor take_rows(const Tensor& tensor, int axis, const Ints& rows) {
  Ints shape = tensor.shape();
  std::fill_n(shape.begin(), axis, 1);
  shape[axis] = std::ssize(rows);
  const Tensor taken = Tensor::empty(tensor.dtype(), shape);
  const int64_t bytes = row_width(tensor, axis) * size_of(tensor.dtype());
  for (int64_t i = 0; i < std::ssize(rows); ++i)
    std::copy_n(tensor.bytes() + rows[i] * bytes, bytes, taken.mutable_bytes() + i * bytes);
  return taken;
}

void judge_picked(const Evidence& evidence, const Picked& picked, double min_psnr,
                  Judgements& judgements) {
  Ints expected_rows, actual_rows;
  for (int64_t set = 0; set < picked.sets; ++set) {
    const std::optional<RowTable> table = read_table(evidence, picked, set, min_psnr);
    if (!table) return;
    const RowPairs pairs = pair_rows(*table);
    if (!ties_explain(*table, pairs, picked)) return;
    for (const auto& [row, twin] : pairs) {
      expected_rows.push_back(set * std::ssize(table->expected) + row);
      actual_rows.push_back(set * std::ssize(table->actual) + twin);
    }
  }
  for (const auto& [output, axis] : picked.members) {
    Judgement paired = judge_values(
        evidence.source.outputs()[output], take_rows(evidence.actual[output], axis, actual_rows),
        take_rows(evidence.expected[output], axis, expected_rows), min_psnr);
    paired.type = judgements[output].type;
    paired.measure = Measure::kRows;
    judgements[output] = std::move(paired);
  }
}

}  // namespace

void judge_rows_as_sets(const Evidence& evidence, double min_psnr, Judgements& judgements) {
  if (worst_of(judgements).ok()) return;
  for (const Picked& picked : find_picked(evidence)) {
    const auto has_failed = [&](const Picked::Member& member) {
      return !judgements[member.output].ok();
    };
    if (std::ranges::any_of(picked.members, has_failed))
      judge_picked(evidence, picked, min_psnr, judgements);
  }
}

}  // namespace pippin
