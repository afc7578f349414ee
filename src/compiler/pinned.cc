#include "compiler/pinned.h"

#include <functional>

#include "base/format.h"
#include "ir/ops/core.h"

namespace pippin {
namespace {

// Whether `path` is `name`, or lies under it: "layer1" covers "layer1.0.conv", but not "layer10".
bool covers(std::string_view name, std::string_view path) {
  if (name.empty() || !path.starts_with(name)) return false;
  const auto is_separator = [](char c) { return c == '.' || c == '/'; };
  return path.size() == name.size() || is_separator(path[name.size()]) || is_separator(name.back());
}

std::string mention(std::string_view option, std::string_view name) {
  return format_text("⟦{}={}⟧", option, quote(name));
}

// Visits the node and those in its regions, but for inputs and constants, which run nowhere.
void for_each_working_node(Node node, const std::function<void(Node)>& visit) {
  if (node.as<Input>() || node.as<Constant>()) return;
  visit(node);
  for (const Region& region : node.op().regions()) {
    for (const Node inner : region->nodes()) for_each_working_node(inner, visit);
  }
}

void for_each_working_node(const Model& model, const std::function<void(Node)>& visit) {
  for (const Function& function : model.functions) {
    for (const Node node : function.graph.nodes()) for_each_working_node(node, visit);
  }
}

std::vector<std::string> pins_of(Node node, const CompileOptions& options) {
  std::vector<std::string> pins;
  for (const std::string& name : options.cpu_ops) {
    if (name == node.op().name() || covers(name, node.source().op_type)) {
      pins.push_back(mention("cpu_ops", name));
    }
  }
  for (const std::string& name : options.cpu_nodes) {
    if (covers(name, node.source().name)) pins.push_back(mention("cpu_nodes", name));
  }
  return pins;
}

}  // namespace

Blockers find_pinned_nodes(const Graph& graph, const CompileOptions& options) {
  Blockers blockers(graph.nodes().size());
  for (const Node outer : graph.nodes()) {
    for_each_working_node(outer, [&](Node node) {
      const std::vector<std::string> pins = pins_of(node, options);
      if (!pins.empty()) blockers[outer.id()] = pins.front() + " keeps it on the CPU";
    });
  }
  return blockers;
}

std::set<std::string> find_unmatched_pins(const Model& model, const CompileOptions& options) {
  std::set<std::string> unmatched;
  for (const std::string& name : options.cpu_ops) unmatched.insert(mention("cpu_ops", name));
  for (const std::string& name : options.cpu_nodes) unmatched.insert(mention("cpu_nodes", name));
  for (const std::string& name : options.fp32_layers)
    unmatched.insert(mention("fp32_layers", name));
  for_each_working_node(model, [&](Node node) {
    for (const std::string& pin : pins_of(node, options)) unmatched.erase(pin);
    if (options.fp32_layers.contains(node.source().name)) {
      unmatched.erase(mention("fp32_layers", node.source().name));
    }
  });
  return unmatched;
}

std::string describe_pinnable(const Model& model) {
  std::set<std::string> ops;
  for_each_working_node(model, [&](Node node) {
    const std::string& source_op = node.source().op_type;
    ops.insert(printable(source_op.empty() ? node.op().name() : source_op));
  });
  return format_text("  help: the model's ops are {}; `pippin inspect --ir` shows its layers",
                     join(ops));
}

}  // namespace pippin
