#include "analysis/check/check.h"

#include <algorithm>
#include <set>
#include <tuple>
#include <unordered_map>

#include "base/require.h"
#include "compiler/compile.h"
#include "compiler/shapes.h"
#include "compiler/summary.h"
#include "frontends/coreml/import.h"
#include "frontends/torch/import.h"
#include "mil/names.h"
#include "mil/package.h"
#include "runtime/stages.h"

namespace pippin {
namespace {

using Findings = std::vector<Finding>;

// An Error's cause and its help line.
Finding from_error(std::string id, Severity severity, const Error& error, std::string fix = "") {
  constexpr std::string_view kHelp = "\n  help: ";
  const std::string_view text = error.what();
  const size_t help = text.find(kHelp);
  if (fix.empty() && help != std::string_view::npos) fix = text.substr(help + kHelp.size());
  return {.id = std::move(id),
          .severity = severity,
          .message = std::string(text.substr(0, help)),
          .fix = std::move(fix)};
}

// The lowering names each operation after its source layer, or after the output that it gives.
void name_source_layers(const Graph& graph, Findings& findings) {
  std::unordered_map<std::string, const Source*> sources;
  for (const auto& [name, value] : graph.outputs()) {
    sources.emplace(mil::legal_name(name), &value.producer().source());
  }
  for (const Node node : graph.nodes()) {
    const std::string_view name = node.source().name;
    sources.emplace(
        mil::legal_name(name.substr(std::min(name.find_first_not_of('/'), name.size()))),
        &node.source());
  }
  for (Finding& finding : findings) {
    if (finding.node.empty() || finding.is_about_an_edge()) continue;
    // A layer's later operations have words added.
    std::string name = finding.node;
    while (!sources.contains(name) && name.find('_') != std::string::npos)
      name.resize(name.rfind('_'));
    const auto found = sources.find(name);
    if (found == sources.end() || found->second->name.empty()) continue;
    finding.node = found->second->name;
    finding.op_type = found->second->op_type;
  }
}

void check_interface(const Function& function, Findings& findings) {
  for (const NamedValue& output : function.outputs()) {
    if (std::optional<std::string> cause = find_stale_shape(function, output)) {
      findings.push_back({.id = "stale-output-shape",
                          .severity = Severity::kWarning,
                          .node = output.name,
                          .op_type = "output",
                          .message = "it is " + *cause,
                          .fix = "Pippin ignores the declaration; remove it for other runtimes",
                          .source = "FastFaceSwap#5",
                          .function = function.name});
    }
  }
  const auto nests = [](const Structure& outer) {
    return std::ranges::any_of(outer.children,
                               [](const Structure& child) { return !child.children.empty(); });
  };
  const std::optional<Structure>&in = function.input_structure, &out = function.output_structure;
  if ((in && nests(*in)) || (out && (out->kind == Structure::Kind::kDict || nests(*out)))) {
    findings.push_back({.id = "structured-io",
                        .severity = Severity::kNote,
                        .message = "the model takes or returns nested values, and Core ML has only "
                                   "flat ones",
                        .fix = "Pippin flattens them; `pippin inspect` shows the names",
                        .source = "pytorch/executorch#6663",
                        .function = function.name});
  }
}

Finding fragmentation(int partitions, std::string function) {
  return {.id = "partition-fragmentation",
          .severity = Severity::kWarning,
          .message = fmt::format("Core ML's share is cut into {} partitions, and each edge costs a "
                                 "round trip",
                                 partitions),
          .fix = "replace the layers between them, or move those to the model's start or end",
          .source = "microsoft/onnxruntime#28022",
          .function = std::move(function)};
}

// Gathers what is found in the Core ML packages of one model.
class Checker {
 public:
  explicit Checker(const CheckOptions& options)
      : target_(options.check_os ? std::optional(options.compile.opset) : std::nullopt) {}

  Findings& findings() { return report_.findings; }
  void add(const Findings& more) { findings().insert(findings().end(), more.begin(), more.end()); }

  // `counts` is whether its arithmetic belongs to the first function, at the first size.
  Findings examine(const mil::Package& package, bool counts = true) {
    if (package.specification_version >= newest_version_) {
      newest_version_ = package.specification_version;
      report_.oldest_os = mil::oldest_os(package);
    }
    if (counts && !package.functions.empty()) {
      const mil::NeuralEngineEstimate estimate = mil::estimate_neural_engine(package.functions[0]);
      estimate_.arithmetic += estimate.arithmetic;
      estimate_.eligible_arithmetic += estimate.eligible_arithmetic;
    }
    return mil::check_package(package, target_);
  }

  // A package that someone else may have written. Importing it gives the symbolic shapes that its
  // own types cannot state.
  void add_foreign(const mil::Package& package, const std::string& delegate = "") {
    Findings found = examine(package);
    if (std::ranges::count(found, Severity::kError, &Finding::severity) == 0) {
      try {
        const Model model = coreml::import_package(package, coreml::Interface::kPackage);
        for (const Function& function : model.functions) check_interface(function, found);
      } catch (const Error& error) {
        found.push_back(from_error("cannot-simulate", Severity::kWarning, error,
                                   "if the cause is a fault in the model, convert it again"));
      }
    }
    for (Finding& finding : found) {
      if (!delegate.empty()) finding.function = delegate;
    }
    add(found);
  }

  void add_program(const Program& program) {
    const std::vector<Function>& functions = program.model().functions;
    for (int index = 0; index < std::ssize(functions); ++index) {
      check_interface(functions[index], findings());
      add_overlays(program, index);
      add_cuts(summarize(program, index), functions[index].name, index == 0);
    }
  }

  CheckReport finish() {
    std::ranges::stable_sort(findings(), {}, &Finding::severity);
    // A layer may have several operations, and a partition several variants.
    std::set<std::tuple<std::string, std::string, std::string, Severity>> seen;
    std::erase_if(findings(), [&](const Finding& f) {
      return !seen.emplace(f.function, f.id, f.node.empty() ? f.message : f.node, f.severity)
                  .second;
    });
    if (estimate_.arithmetic > 0) {
      report_.neural_engine_share =
          core_ml_share_ * estimate_.eligible_arithmetic / estimate_.arithmetic;
    }
    return std::move(report_);
  }

 private:
  void add_overlays(const Program& program, int function) {
    const Partitions& partitions = program.partitions(function);
    for (size_t i = 0; i < partitions.size(); ++i) {
      if (partitions[i].backend != Backend::kCoreMl) continue;
      for (const Variant& variant : partitions[i].variants) {
        const bool first = function == 0 && &variant == partitions[i].variants.data();
        Findings found = examine(mil::decode(variant.payload, variant.blobs), first);
        // Only the runtime sees a partition's edges.
        std::erase_if(found, [](const Finding& finding) {
          return finding.severity == Severity::kNote && finding.is_about_an_edge();
        });
        name_source_layers(program.stages(function).partitions[i].graph, found);
        for (Finding& finding : found) finding.function = program.model().functions[function].name;
        add(found);
      }
    }
  }

  void add_cuts(const Summary& summary, const std::string& function, bool is_first) {
    for (const Summary::Share& share : summary.shares) {
      if (share.backend != Backend::kCoreMl) continue;
      if (is_first) core_ml_share_ = share.arithmetic;
      if (share.partitions > 1) findings().push_back(fragmentation(share.partitions, function));
    }
    for (const Summary::Cut& cut : summary.cuts) {
      for (const Source& source : cut.sources) {
        findings().push_back({.id = "cpu-fallback",
                              .severity = Severity::kWarning,
                              .node = source.name,
                              .op_type = source.op_type,
                              .message = cut.reason,
                              .fix = "a .pippin program runs it on the CPU; for an .mlpackage, "
                                     "take it out of the model",
                              .function = function});
      }
    }
  }

  std::optional<mil::Opset> target_;
  CheckReport report_;
  int newest_version_ = 0;
  mil::NeuralEngineEstimate estimate_;
  double core_ml_share_ = 1;
};

// Whether the ExecuTorch program has any Core ML delegate.
bool check_delegates(const std::string& path, Checker& checker) {
  const std::vector<torch::EmbeddedPackage> packages =
      torch::embedded_packages(Bytes::map_file(path));
  std::map<std::string, int> count_by_method;
  for (const torch::EmbeddedPackage& embedded : packages) {
    const std::string& name = embedded.name;
    with_place([&] { return "delegate " + quote(name); },
               [&] { checker.add_foreign(mil::read_package(embedded.files), name); });
    ++count_by_method[name.substr(0, name.rfind('_'))];
  }
  for (const auto& [method, count] : count_by_method) {
    if (count > 1) checker.findings().push_back(fragmentation(count, method));
  }
  return !packages.empty();
}

// Whether every input has the bounded size that Core ML needs.
bool check_sizes(const Model& model, const CompileOptions& options, Findings& findings) {
  require_known_inputs(model, options.shapes);
  bool bounded = true;
  for (const Function& function : model.functions) {
    for (const Sizes& sizes : resolve_shapes(function, options.shapes)) {
      try {
        require_bounded(function, sizes);
      } catch (const Error& error) {
        findings.emplace_back(from_error("flexible-shape-limits", Severity::kError, error))
            .function = function.name;
        bounded = false;
      }
    }
  }
  return bounded;
}

void check_source(const Model& model, const CompileOptions& options, Checker& checker) {
  for (const Function& function : model.functions) check_interface(function, checker.findings());
  if (!check_sizes(model, options, checker.findings())) return;

  // A package comes first because it is made without converting a weight.
  std::optional<Finding> refusal;
  try {
    Findings found = checker.examine(compile_package(model.clone(), options).package);
    for (const Function& function : model.functions) name_source_layers(function.graph, found);
    return checker.add(found);
  } catch (const Error& error) {
    refusal = from_error("program-only", Severity::kNote, error);
  }
  checker.add_program(compile_program(model.clone(), options).program);
  if (std::ranges::count(checker.findings(), "cpu-fallback", &Finding::id) == 0) {
    checker.add({*refusal});
  }
}

// Checks the Core ML packages that the file holds, if it has any. They need not be able to run.
bool check_packages(const std::string& path, Format format, Checker& checker) {
  if (format == Format::kExecuTorch) return check_delegates(path, checker);
  if (format == Format::kCoreMl) checker.add_foreign(mil::read_package(path));
  return format == Format::kCoreMl;
}

}  // namespace

int CheckReport::count(Severity severity) const {
  return static_cast<int>(std::ranges::count(findings, severity, &Finding::severity));
}

CheckReport check_model(const LoadedModel& loaded, const CheckOptions& options) {
  Checker checker(options);
  about_file(loaded.path, [&] {
    if (loaded.package) {
      checker.add_foreign(*loaded.package);
    } else if (loaded.format == Format::kProgram) {
      checker.add_program(loaded.program);
    } else {
      check_source(loaded.model(), options.compile, checker);
    }
  });
  return checker.finish();
}

CheckReport check_file(const std::string& path, const CheckOptions& options) {
  const Format format = detect_format(path);
  Checker checker(options);
  if (about_file(path, [&] { return check_packages(path, format, checker); }))
    return checker.finish();
  return check_model(load_model(path), options);
}

}  // namespace pippin
