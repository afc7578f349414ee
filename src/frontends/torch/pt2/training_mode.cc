#include "frontends/torch/pt2/training_mode.h"

#include <algorithm>

#include "base/require.h"

namespace pippin::torch {
namespace {

const Argument* find_argument(const ExportedNode& node, std::string_view name) {
  const auto found = std::ranges::find(node.inputs, name, &ExportedNode::Input::name);
  return found == node.inputs.end() ? nullptr : &found->argument;
}

bool is_set(const ExportedNode& node, std::string_view name) {
  const Argument* argument = find_argument(node, name);
  return argument && argument->literal.is_fixed_number() && argument->literal.as_number() != 0;
}

bool drops_at_random(const ExportedNode& node) {
  return node.source.op_type.find("dropout") != std::string::npos && is_set(node, "train") &&
         is_set(node, "p");
}

// A norm with no running statistics takes those of its input in evaluation mode too.
bool updates_statistics(const ExportedNode& node) {
  const Argument* mean = find_argument(node, "running_mean");
  return mean && mean->kind == Argument::Kind::kTensor &&
         (is_set(node, "training") || is_set(node, "use_input_stats"));
}

void find_training_norms(const ExportedGraph& graph, std::vector<const Source*>& norms) {
  for (const ExportedNode& node : graph.nodes) {
    require(!drops_at_random(node),
            "{}: dropout is random in training mode\n"
            "  help: call model.eval() before exporting; if it is meant to stay on, pass the "
            "module to pippin.compile in Python",
            to_string(node.source));
    if (updates_statistics(node)) norms.push_back(&node.source);
    for (const ExportedNode::Input& input : node.inputs) {
      if (input.argument.graph) find_training_norms(*input.argument.graph, norms);
    }
  }
}

}  // namespace

Notes check_training_mode(const ExportedGraph& graph) {
  std::vector<const Source*> norms;
  find_training_norms(graph, norms);
  if (norms.empty()) return {};
  return {make_note(
      "training-mode",
      format_text(
          "the model has {} in training mode, first {}, and such a layer goes by each batch's own "
          "statistics",
          count_of(std::ssize(norms), "norm"), quote(norms[0]->name)),
      "for inference, call model.eval() before exporting")};
}

}  // namespace pippin::torch
