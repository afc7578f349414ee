#include "present/report/report.h"

#include <filesystem>

#include "compiler/summary.h"
#include "ir/cost.h"
#include "ir/ops/core.h"

namespace pippin {
namespace {

// page.html with its style and script, put together by CMake.
constexpr std::string_view kPage =
#include "present/report/page.inc"
    ;
constexpr std::string_view kDataMark = "{{data}}";

int64_t stored_bytes(const Tensor& weight) { return std::ssize(weight.stored_data()); }

std::string type_text(Value value, const Bindings& sizes) {
  return printable(to_string(TensorType{value.dtype(), value.shape().substitute(sizes)}));
}

// The inputs, then the nodes of each partition. The nodes left out are weights and sizes.
class LayerTable {
 public:
  LayerTable(const Graph& graph, const Partitions& partitions, const Accuracy& accuracy,
             const Presenter& presenter)
      : sizes_(first_sizes(partitions)), row_of_(graph.nodes().size(), -1) {
    for (const auto& [name, value] : graph.inputs()) {
      JsonValue row = describe(value.producer());
      row.set("name", printable(name));
      row.set("backend", "input");
      rows_.push(row);
    }
    for (size_t index = 0; index < partitions.size(); ++index) {
      const Partition& partition = partitions[index];
      for (size_t i = 0; i < partition.nodes.size(); ++i) {
        const Node node = graph.nodes()[partition.nodes[i]];
        JsonValue row = describe(node);
        if (const auto found = accuracy.layers.find(node.source().name);
            found != accuracy.layers.end()) {
          row.set("psnr_db", found->second.result.psnr_db);
          row.set("non_finite", found->second.result.non_finite);
          row.set("overflows", found->second.overflows());
        }
        row.set("backend", to_string(partition.backend));
        row.set("partition", index);
        if (i < partition.reasons.size()) row.set("reason", presenter.word(partition.reasons[i]));
        rows_.push(row);
      }
    }
  }

  const JsonValue& rows() const { return rows_; }

 private:
  JsonValue describe(Node node) {
    Ints inputs;
    int64_t weight_bytes = 0;
    for (const Value input : node.inputs()) {
      const int row = row_of_[input.producer().id()];
      if (row >= 0 && !contains(inputs, row)) inputs.push_back(row);
      if (row < 0) weight_bytes += stored_bytes_behind(input);
    }
    std::vector<std::string> types;
    for (const Value result : node.results()) types.push_back(type_text(result, sizes_));
    row_of_[node.id()] = row_count_++;

    const Source& source = node.source();
    return {{"name", printable(source.name.empty() ? node.op().name() : source.name)},
            {"source_op", printable(source.op_type)},
            {"location", printable(source.location)},
            {"op", node.op().name()},
            {"type", join(types)},
            {"inputs", inputs},
            {"flops", estimate_flops(node, sizes_)},
            {"weight_bytes", weight_bytes}};
  }

  // A compressed weight lies behind the ops that expand it, as their first input.
  static int64_t stored_bytes_behind(Value value) {
    while (!value.producer().inputs().empty()) value = value.producer().input(0);
    return value.constant() ? stored_bytes(*value.constant()) : 0;
  }

  Bindings sizes_;
  std::vector<int> row_of_;  // By node id.
  int row_count_ = 0;
  JsonValue rows_ = JsonValue::array();
};

JsonValue describe_ports(std::span<const NamedValue> ports, const Bindings& sizes) {
  JsonValue list = JsonValue::array();
  for (const auto& [name, value] : ports) {
    list.push({{"name", printable(name)}, {"type", type_text(value, sizes)}});
  }
  return list;
}

JsonValue describe_compressed(const std::vector<CompressedLayer>& layers) {
  JsonValue list = JsonValue::array();
  for (const CompressedLayer& layer : layers) {
    list.push({{"name", printable(layer.layer.name)},
               {"format", layer.format},
               {"widenings", layer.widenings},
               {"bytes", layer.bytes},
               {"psnr_db", layer.psnr_db}});
  }
  return list;
}

// "dir/a.mlpackage/" gives "a.mlpackage".
std::string file_name(const std::string& path) {
  const std::filesystem::path normal = std::filesystem::path(path).lexically_normal();
  return printable((normal.has_filename() ? normal : normal.parent_path()).filename().string());
}

// JSON that can stand inside a script element: no "</script" or "<!--" is left in it.
std::string for_script(std::string_view json) {
  std::string text;
  for (const char c : json) {
    if (c == '<') {
      text += "\\u003c";
    } else if (c != ' ' || text.empty() || text.back() != '\n') {  // Indentation is dropped.
      text += c;
    }
  }
  return text;
}

}  // namespace

std::string html_report(const Survey& survey, const Presenter& presenter) {
  const Inspection& inspection = survey.inspection;
  const Function& function = inspection.program.model().functions[inspection.function];
  int64_t weight_bytes = 0;
  for (const Node node : function.graph.nodes()) {
    if (const Constant* constant = node.as<Constant>())
      weight_bytes += stored_bytes(constant->value);
  }

  JsonValue data = presenter.json(survey.check);
  data.set("name", file_name(inspection.path));
  data.set("weight_bytes", weight_bytes);
  data.set("inputs", describe_ports(function.inputs(), {}));
  data.set("outputs", describe_ports(function.outputs(), first_sizes(inspection.partitions)));
  data.set("layers",
           LayerTable(function.graph, inspection.partitions, survey.accuracy, presenter).rows());
  data.set("compression", describe_compressed(survey.compression));
  data.set("accuracy_note", presenter.word(survey.accuracy.note));
  data.set("min_psnr_db", kDefaultMinPsnr);
  data.set("exact_psnr_db", kExactPsnr);

  std::string page(kPage);
  return page.replace(page.find(kDataMark), kDataMark.size(), for_script(data.dump()));
}

}  // namespace pippin
