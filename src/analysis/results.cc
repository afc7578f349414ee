#include "analysis/results.h"

#include <algorithm>
#include <cmath>
#include <numeric>
#include <set>

#include "analysis/json.h"
#include "analysis/table.h"
#include "base/require.h"
#include "runtime/session.h"

namespace pippin {
namespace {

struct Statistics {
  double min = INFINITY;
  double max = -INFINITY;
  double mean = 0;
  int64_t non_finite = 0;
};

Statistics statistics_of(const Tensor& tensor) {
  Statistics result;
  const Tensor wide = tensor.cast(DType::kF64);
  for (const double value : wide.data<double>()) {
    if (!std::isfinite(value)) {
      ++result.non_finite;
      continue;
    }
    result.min = std::min(result.min, value);
    result.max = std::max(result.max, value);
    result.mean += value;
  }
  result.mean /= static_cast<double>(tensor.size() - result.non_finite);
  return result;
}

std::string describe_values(const Tensor& tensor) {
  constexpr int64_t kShownWhole = 10;
  if (tensor.size() <= kShownWhole) {
    std::vector<std::string> values;
    for (int64_t i = 0; i < tensor.size(); ++i) {
      values.push_back(fmt::format("{:.{}g}", tensor.at(i), is_float(tensor.dtype()) ? 6 : 17));
    }
    return join(values, " ");
  }
  const Statistics s = statistics_of(tensor);
  return fmt::format("min {:.4g}, mean {:.4g}, max {:.4g}{}", s.min, s.mean, s.max,
                     s.non_finite > 0 ? fmt::format(", {} not finite", s.non_finite) : "");
}

// Only a batch axis may come before the classes, and only unit axes after them.
bool holds_scores(const Tensor& tensor, int64_t classes) {
  const bool batched = tensor.rank() > 1 && tensor.size() == tensor.shape()[0] * classes;
  return is_float(tensor.dtype()) && tensor.size() > 0 && contains(tensor.shape(), classes) &&
         (tensor.size() == classes || batched);
}

void make_probabilities(std::vector<double>& scores) {
  const auto [low, high] = std::minmax_element(scores.begin(), scores.end());
  if (*low >= 0 && *high <= 1) return;
  const double peak = *high;
  for (double& score : scores) score = std::exp(score - peak);
  const double total = std::accumulate(scores.begin(), scores.end(), 0.0);
  for (double& score : scores) score /= total;
}

}  // namespace

std::vector<std::string> align_labels(std::vector<std::string> labels, const Function& function) {
  const auto has_scores_for = [&](int64_t classes) {
    return std::ranges::any_of(function.outputs(), [&](const NamedValue& output) {
      const Shape& shape = output.value.shape();
      return is_float(output.value.dtype()) && std::count(shape.begin(), shape.end(), classes) > 0;
    });
  };
  const int64_t count = std::ssize(labels);
  if (count > 1 && labels[0].empty() && !has_scores_for(count) && has_scores_for(count - 1)) {
    labels.erase(labels.begin());
  }
  return labels;
}

std::vector<RankedClass> top_classes(const NamedTensors& outputs,
                                     const std::vector<std::string>& labels, int count) {
  const int64_t classes = std::ssize(labels);
  const auto output = std::find_if(outputs.begin(), outputs.end(), [&](const NamedTensor& each) {
    return holds_scores(each.tensor, classes);
  });
  if (output == outputs.end()) {
    std::vector<std::string> types;
    for (const NamedTensor& each : outputs) types.push_back(to_string(each.tensor));
    fail(
        "there are {}, from {} to {}, but no output has that many scores: the model gives {}\n"
        "  help: the file needs one name for each class; remove any header or comment",
        count_of(classes, "label"), quote(labels.front()), quote(labels.back()), join(types));
  }
  std::vector<double> scores(classes);
  output->tensor.read(0, classes, DType::kF64, scores.data());
  require(std::none_of(scores.begin(), scores.end(), [](double s) { return std::isnan(s); }),
          "output {} holds NaN, so it has no best class", quote(output->name));
  Ints order = axis_range(0, classes);
  std::stable_sort(order.begin(), order.end(),
                   [&](int64_t a, int64_t b) { return scores[a] > scores[b]; });
  order.resize(std::clamp<int64_t>(count, 1, classes));
  make_probabilities(scores);
  std::vector<RankedClass> ranked;
  for (const int64_t index : order) ranked.push_back({index, labels[index], scores[index]});
  return ranked;
}

std::string describe_classes(const std::vector<RankedClass>& classes) {
  Table table;
  for (const RankedClass& each : classes) {
    table.push_back({fmt::format("{:5.1f}%", 100 * each.probability),
                     each.label.empty() ? fmt::format("class {}", each.index) : each.label});
  }
  return format_table(table);
}

std::string describe_outputs(const NamedTensors& outputs) {
  Table table;
  for (const auto& [name, tensor] : outputs) {
    table.push_back({name, to_string(tensor), describe_values(tensor)});
  }
  return format_table(table);
}

std::string results_json(const NamedTensors& outputs, const std::vector<RankedClass>& classes) {
  JsonValue described = JsonValue::array();
  for (const auto& [name, tensor] : outputs) {
    const Statistics s = statistics_of(tensor);
    described.push({{"name", name},
                    {"dtype", to_string(tensor.dtype())},
                    {"shape", tensor.shape()},
                    {"min", s.min},
                    {"mean", s.mean},
                    {"max", s.max},
                    {"non_finite", s.non_finite}});
  }
  JsonValue best = JsonValue::array();
  for (const RankedClass& each : classes) {
    best.push({{"index", each.index}, {"label", each.label}, {"probability", each.probability}});
  }
  return JsonValue{{"outputs", described}, {"classes", best}}.dump();
}

std::vector<std::string> describe_fallbacks(const Session& session) {
  std::set<std::string> notes;
  for (const Placement& placement : session.placements()) {
    if (placement.reason.empty()) continue;
    notes.insert(
        fmt::format("a {} partition ran on the CPU: {}", placement.compiled_for, placement.reason));
  }
  return {notes.begin(), notes.end()};
}

}  // namespace pippin
