#include <algorithm>
#include <cmath>

#include "driver/run.h"
#include "present/presenter.h"
#include "present/table.h"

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
      values.push_back(format_text("{:.{}g}", tensor.at(i), is_float(tensor.dtype()) ? 6 : 17));
    }
    return join(values, " ");
  }
  const Statistics s = statistics_of(tensor);
  return format_text("min {:.4g}, mean {:.4g}, max {:.4g}{}", s.min, s.mean, s.max,
                     s.non_finite > 0 ? format_text(", {} not finite", s.non_finite) : "");
}

std::string describe_classes(const std::vector<RankedClass>& classes) {
  Table table;
  for (const RankedClass& each : classes) {
    table.push_back({format_text("{:5.1f}%", 100 * each.probability),
                     each.label.empty() ? format_text("class {}", each.index) : each.label});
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

}  // namespace

std::string Presenter::text(const RunResult& result) const {
  return result.classes.empty() ? describe_outputs(result.outputs)
                                : describe_classes(result.classes);
}

JsonValue Presenter::json(const RunResult& result) const {
  JsonValue described = JsonValue::array();
  for (const auto& [name, tensor] : result.outputs) {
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
  for (const RankedClass& each : result.classes) {
    best.push({{"index", each.index}, {"label", each.label}, {"probability", each.probability}});
  }
  return {{"outputs", described}, {"classes", best}};
}

}  // namespace pippin
