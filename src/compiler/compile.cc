#include "compiler/compile.h"

#include <algorithm>
#include <unordered_set>

#include "base/hash.h"
#include "base/require.h"
#include "compiler/copy_graph.h"
#include "compiler/coreml/lower.h"
#include "compiler/partition.h"
#include "compiler/passes/optimize.h"
#include "compiler/pinned.h"
#include "compiler/shapes.h"
#include "compiler/stored_weights.h"
#include "compiler/summary.h"
#include "compiler/target.h"
#include "mil/opset.h"
#include "runtime/stages.h"

namespace pippin {
namespace {

using Notes = std::vector<std::string>;

void append(Notes& notes, const Notes& more) {
  notes.insert(notes.end(), more.begin(), more.end());
}

Notes without_repeats(const Notes& notes) {
  std::unordered_set<std::string_view> seen;
  Notes distinct;
  for (const std::string& note : notes) {
    if (seen.insert(note).second) distinct.push_back(note);
  }
  return distinct;
}

// Checks what the options name, before any pass changes the model.
Notes check_against_source(const Model& model, const CompileOptions& options) {
  require(!model.functions.empty(), "the model has no function");
  require_known_inputs(model, options.shapes);
  Notes notes;
  for (const Function& function : model.functions)
    append(notes, find_stale_output_shapes(function));
  return notes;
}

// Runs `body` on each function. Errors name it if there are several.
template <class Body>
void for_each_function(Model& model, const Body& body) {
  if (model.functions.size() == 1) return body(model.functions[0]);
  for (Function& function : model.functions) {
    with_place([&] { return "function " + quote(function.name); }, [&] { body(function); });
  }
}

// A name may be that of a layer which the passes fold away, or of an op which only they make.
void optimize_and_check_pins(Model& model, const CompileOptions& options, Notes& notes) {
  const std::set<std::string> absent_before = find_unmatched_pins(model, options);
  for_each_function(model, [](Function& function) { optimize(function.graph); });
  for (const std::string& pin : find_unmatched_pins(model, options)) {
    if (absent_before.contains(pin)) fail("{} matches nothing\n{}", pin, describe_pinnable(model));
    notes.push_back(pin + " has no effect: what it names was folded into other layers");
  }
}

// Programs

std::vector<std::unique_ptr<Target>> make_targets(const Function& function,
                                                  const std::vector<Sizes>& sizes,
                                                  const CompileOptions& options) {
  std::vector<std::unique_ptr<Target>> targets;
  for (const Backend backend : options.backends) {
    if (backend == Backend::kCpu) break;
    targets.push_back(backend == Backend::kCoreMl ? make_coreml_target(function, sizes, options)
                                                  : make_mps_target(function, options.precision));
  }
  return targets;
}

Bindings largest(const Sizes& sizes) {
  Bindings bindings;
  for (const auto& [symbol, min, max] : sizes) {
    if (max != Dim::kUnbounded) bindings[symbol] = max;
  }
  return bindings;
}

void compile_variants(const Graph& graph, const std::vector<std::unique_ptr<Target>>& targets,
                      Partitions& partitions, Notes& notes) {
  const Stages stages = split_into_stages(graph, partitions);
  for (size_t i = 0; i < partitions.size(); ++i) {
    Partition& partition = partitions[i];
    const auto target = std::find_if(targets.begin(), targets.end(), [&](const auto& candidate) {
      return candidate->backend() == partition.backend;
    });
    if (target == targets.end()) continue;
    try {
      partition.variants = (*target)->compile(stages.partitions[i].graph, notes);
    } catch (const Error& error) {
      // Its nodes passed one by one, but a range may need a size that none of its inputs shows.
      move_to_cpu(partition, error.what());
    }
  }
  merge_cpu_partitions(partitions);
}

Partitions compile_function(const Function& function, const CompileOptions& options, Notes& notes) {
  const Graph& graph = function.graph;
  const std::vector<Sizes> sizes = resolve_shapes(function, options.shapes);
  const std::vector<std::unique_ptr<Target>> targets = make_targets(function, sizes, options);
  if (targets.empty()) return partition(graph, {});

  const Blockers pinned = find_pinned_nodes(graph, options);
  std::vector<Offer> offers;
  for (const auto& target : targets) {
    Blockers& blockers = offers.emplace_back(target->offer()).blockers;
    for (size_t id = 0; id < pinned.size(); ++id) {
      if (pinned[id]) blockers[id] = pinned[id];
    }
  }
  Partitions partitions = partition(graph, std::move(offers));
  if (!options.keep_small_partitions && !options.require_full) {
    drop_small_partitions(graph, largest(sizes.front()), partitions);
  }
  compile_variants(graph, targets, partitions, notes);

  if (options.require_full) {
    const std::vector<Summary::Cut> cuts = find_cuts(graph, partitions);
    require(cuts.empty(),
            "part of the model would run on the CPU:\n  {}\n"
            "  help: leave out --require-full to allow that",
            join(cuts, "\n  "));
  }
  return partitions;
}

uint64_t fingerprint(const Variant& variant) {
  uint64_t hash = hash_bytes(variant.payload.view());
  for (const Blob& blob : variant.blobs) {
    const Tensor& source = blob.source;
    const DType stored = source.stored_dtype();
    hash = hash_bytes(fmt::format("{}{}{}{}", stored, source.shape(), blob.permutation, blob.dtype),
                      hash);
    hash = hash_bytes({reinterpret_cast<const char*>(source.stored_bytes()),
                       static_cast<size_t>(source.size() * size_of(stored))},
                      hash);
  }
  return hash;
}

// Packages

// A package has one set of flexible inputs: a range, or a list of fixed sizes.
struct PackageSizes {
  Sizes span;
  std::vector<Bindings> enumerated;  // Of the symbols that vary.
};

PackageSizes package_sizes(const Function& function, const CompileOptions& options) {
  const std::vector<Sizes> all = resolve_shapes(function, options.shapes);
  for (const Sizes& sizes : all) require_bounded(function, sizes);
  PackageSizes result{.span = all.front()};
  if (all.size() == 1) return result;

  for (const Sizes& sizes : all) {
    for (size_t i = 0; i < sizes.size(); ++i) {
      require(sizes[i].min == sizes[i].max,
              "a package takes several fixed sizes or one range, but not both, and {} has a range\n"
              "  help: give it a size in each --shape, or compile to a .pippin, which can mix them",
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
    specialize(function.graph,
               sizes);  // A size that the graph cannot take must not wait for an app.
  }
  return result;
}

// An ML Program has no way to stop with a message.
void remove_assertions(Graph& graph, Notes& notes) {
  const auto is_assertion = [](Node node) { return node.result_count() == 0; };
  const auto count = std::count_if(graph.nodes().begin(), graph.nodes().end(), is_assertion);
  if (count == 0) return;
  notes.push_back(fmt::format("the package leaves out {}, which Core ML cannot check",
                              count_of(count, "assertion")));
  graph = copy_graph(graph, [&](Node node) -> std::optional<NodeCopy> {
    if (is_assertion(node)) return std::nullopt;
    return NodeCopy{node.op(), node.source_ref()};
  });
  graph.remove_dead_nodes();
}

mil::Function lower_whole(const Function& function, const std::vector<Bindings>& enumerated,
                          const CompileOptions& options, Notes& notes) {
  std::vector<std::string> faults;
  const Blockers pinned = find_pinned_nodes(function.graph, options);
  for (const Node node : function.graph.nodes()) {
    if (pinned[node.id()]) faults.push_back(fmt::format("{}: {}", node, *pinned[node.id()]));
  }
  try {
    coreml::Lowering lowering = coreml::lower(function.graph, options, enumerated);
    lowering.function.name = function.name;
    append(notes, lowering.notes);
    if (faults.empty()) return std::move(lowering.function);
  } catch (const Error& error) {
    faults.insert(faults.begin(), error.what());
  }
  fail("{}\n  help: an .mlpackage must hold the whole model; a .pippin runs such parts on the CPU",
       join(faults, "\n  "));
}

}  // namespace

CompiledProgram compile_program(Model model, const CompileOptions& options) {
  Notes notes = check_against_source(model, options);
  optimize_and_check_pins(model, options, notes);

  std::vector<Partitions> partitions;
  for_each_function(model, [&](const Function& function) {
    partitions.push_back(compile_function(function, options, notes));
  });
  if (options.precision == Precision::kFp16) store_weights_as_fp16(model, partitions, options);
  for (Partitions& of_function : partitions) {
    for (Partition& partition : of_function) {
      for (Variant& variant : partition.variants) variant.fingerprint = fingerprint(variant);
    }
  }
  return {Program(std::move(model), std::move(partitions)), without_repeats(notes)};
}

CompiledPackage compile_package(Model model, const CompileOptions& options) {
  Notes notes = check_against_source(model, options);
  require(model.functions.size() == 1 || options.opset >= mil::Opset::kCoreML8,
          "the model has {} functions, and a package with several needs {}\n"
          "  help: add --min-os ios18, or compile to a .pippin",
          model.functions.size(), mil::oldest_os(mil::Opset::kCoreML8));

  // With the sizes known first, the passes can do more.
  std::vector<std::vector<Bindings>> enumerated;
  for_each_function(model, [&](Function& function) {
    PackageSizes sizes = package_sizes(function, options);
    function.graph = specialize(function.graph, sizes.span);
    enumerated.push_back(std::move(sizes.enumerated));
  });
  optimize_and_check_pins(model, options, notes);

  mil::Package package{.specification_version = mil::specification_version(options.opset),
                       .metadata = model.metadata};
  for_each_function(model, [&](Function& function) {
    remove_assertions(function.graph, notes);
    if (!function.initial_state.empty()) {
      notes.push_back(fmt::format(
          "the package's last {} hold the model's state: feed each from the matching last output",
          count_of(std::ssize(function.initial_state), "input")));
    }
    package.functions.push_back(
        lower_whole(function, enumerated[package.functions.size()], options, notes));
  });
  return {std::move(package), without_repeats(notes)};
}

}  // namespace pippin
