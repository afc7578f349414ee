#include <algorithm>

#include "base/require.h"
#include "compiler/assertions.h"
#include "compiler/compile.h"
#include "compiler/coreml/checks.h"
#include "compiler/coreml/interface.h"
#include "compiler/coreml/lower.h"
#include "compiler/coreml/range_checks.h"
#include "compiler/coreml/state.h"
#include "compiler/pinned.h"
#include "compiler/pipeline.h"
#include "compiler/shapes.h"
#include "mil/opset.h"

namespace pippin {
namespace {

// A package has one set of flexible inputs: a range, or a list of fixed sizes.
struct PackageSizes {
  Sizes span;
  std::vector<Bindings> enumerated;  // Of the symbols that vary.
};

PackageSizes package_sizes(const Function& function, const CompileOptions& options) {
  const std::vector<Sizes> all = resolve_shapes(function, options.shapes);
  for (const Sizes& sizes : all) {
    require_bounded(function, sizes);
    require_assertions_hold(function.graph, sizes);
  }
  PackageSizes result{.span = all.front()};
  if (all.size() == 1) return result;

  for (const Sizes& sizes : all) {
    for (size_t i = 0; i < sizes.size(); ++i) {
      require(
          sizes[i].min == sizes[i].max,
          "a package takes several fixed sizes or one range, but not both, and {} has a range\n"
          "  help: give it fixed sizes in ⟦shapes⟧, or compile to a .pippin, which can mix them",
          quote(sizes[i].symbol));
      result.span[i].min = std::min(result.span[i].min, sizes[i].min);
      result.span[i].max = std::max(result.span[i].max, sizes[i].max);
    }
  }
  for (const Sizes& sizes : all) {
    Bindings& bindings = result.enumerated.emplace_back();
    for (size_t i = 0; i < sizes.size(); ++i) {
      if (result.span[i].min != result.span[i].max) bindings[sizes[i].symbol] = sizes[i].min;
    }
    // A size that the graph cannot take must not wait for an app.
    specialize(function.graph, sizes);
  }
  return result;
}

// Assertions on sizes hold for those that were asked for. They stay if an app can pass others.
void fix_sizes(Graph& graph, const PackageSizes& sizes, mil::Opset opset) {
  if (sizes.span.empty()) return;
  if (sizes.enumerated.empty() ||
      coreml::can_list(specialize(graph, sizes.span), sizes.enumerated, opset)) {
    remove_size_assertions(graph);
  }
  graph = specialize(graph, sizes.span);
}

mil::Function lower_whole(const Function& function, const std::vector<Bindings>& enumerated,
                          const CompileOptions& options, Notes& notes, Arithmetic& arithmetic) {
  const std::vector<coreml::NodePrecision> precision =
      options.plan ? options.plan->of(function.graph)
                   : coreml::plan_precision(function.graph, options);
  for (const Node node : function.graph.nodes())
    arithmetic.add(node, precision[node.id()].float_type);

  std::vector<std::string> faults;
  const Blockers pinned = find_pinned_nodes(function.graph, options);
  for (const Node node : function.graph.nodes()) {
    if (pinned[node.id()]) faults.push_back(format_text("{}: {}", node, *pinned[node.id()]));
  }
  try {
    coreml::Lowering lowering = coreml::lower(function.graph, options, precision, enumerated);
    lowering.function.name = function.name;
    coreml::declare_state(function, lowering.function);
    append(notes, lowering.notes);
    if (options.opset < coreml::kStopsRunsSince && !lowering.function.checks.empty()) {
      notes.push_back(make_note(
          "checks-give-nan",
          "before iOS 17, Core ML cannot stop a run, so a bad index or another failed check makes "
          "every output NaN or -2147483648"));
    }
    if (faults.empty()) return std::move(lowering.function);
  } catch (const Error& error) {
    faults.insert(faults.begin(), error.what());
  }
  refuse("program-only", join(faults, "\n  "),
         "an .mlpackage must hold the whole model; a .pippin runs such parts on the CPU");
}

}  // namespace

CompiledPackage compile_package(Model model, const CompileOptions& options) {
  Notes notes = check_against_source(model, options);
  require(model.functions.size() == 1 || options.opset >= mil::Opset::kCoreML8,
          "the model has {} functions, and a package with several needs {}\n"
          "  help: add ⟦min_os=ios18⟧, or compile to a .pippin",
          model.functions.size(), mil::oldest_os(mil::Opset::kCoreML8));

  // With the sizes known first, the passes can do more.
  std::vector<std::vector<Bindings>> enumerated;
  for_each_function(model, [&](Function& function) {
    coreml::start_state_uniformly(function);
    PackageSizes sizes = package_sizes(function, options);
    fix_sizes(function.graph, sizes, options.opset);
    enumerated.push_back(std::move(sizes.enumerated));
  });
  optimize_and_check_pins(model, options, notes);
  auto optimized = std::make_shared<const Model>(model.clone());
  Arithmetic arithmetic;

  mil::Package package{.specification_version = mil::specification_version(options.opset),
                       .metadata = model.metadata};
  for_each_function(model, [&](Function& function) {
    // An app calls the package itself, so the package must check what a runner would.
    coreml::assert_narrow_integers(function.graph);
    coreml::assert_defined(function.graph, options.opset);
    package.functions.push_back(
        lower_whole(function, enumerated[package.functions.size()], options, notes, arithmetic));
  });
  // Before iOS 18 a package's one function has no other name, and ExecuTorch's is `forward`.
  if (options.opset < mil::Opset::kCoreML8) package.functions[0].name = "main";
  return {std::move(package), without_repeats(notes), arithmetic, std::move(optimized)};
}

}  // namespace pippin
