// Compiling, and the analyses. Each analysis gives its text and its JSON.
#include <algorithm>

#include "analysis/check/check.h"
#include "analysis/explain/explain.h"
#include "analysis/export.h"
#include "analysis/inspect.h"
#include "analysis/mixed_precision.h"
#include "analysis/report/report.h"
#include "analysis/verify.h"
#include "base/output_file.h"
#include "base/require.h"
#include "binding.h"
#include "cli/flags.h"

namespace pippin::python {
namespace {

using TextAndJson = std::pair<std::string, std::string>;

struct Options : cli::CompileFlags {
  double min_psnr = kDefaultMinPsnr;

  // Set by `compile`, so that what follows it need not compile again.
  CompileOptions resolved;
  std::optional<CompiledProgram> compiled;
};

std::optional<Tensors> conform(const LoadedModel& file, const std::string& function,
                               const std::optional<NamedArrays>& arrays) {
  if (!arrays) return std::nullopt;
  Notes ignored;
  const Function& target = file.function(function);
  return about_file(file.path, [&] { return conform_inputs(target, borrow(*arrays), ignored); });
}

bool has_unbounded_input(const Function& function) {
  const std::vector<Dim> symbols = input_symbols(function.graph);
  return std::any_of(symbols.begin(), symbols.end(),
                     [](const Dim& size) { return size.upper_bound() == Dim::kUnbounded; });
}

std::pair<LoadedModel, Notes> compile(const LoadedModel& file, Options& given,
                                      const std::optional<NamedArrays>& example) {
  const Function& function = file.function("");
  const std::optional<Tensors> inputs = conform(file, "", example);
  CompileOptions& options = given.resolved = given.resolve(function, /*can_mix=*/true);
  // A name in a Python list is whole, even if it holds a comma.
  options.cpu_nodes = {given.cpu_nodes.begin(), given.cpu_nodes.end()};
  if (inputs && options.shapes.empty() && has_unbounded_input(function)) {
    options.shapes = shapes_of(function, *inputs);
  }
  Notes notes;
  if (given.is_mixed()) {
    about_file(file.path, [&] {
      require(inputs.has_value(), "mixed precision needs example inputs");
      notes.push_back(to_string(mix_precision(file, function, {*inputs}, options, given.min_psnr)));
    });
  }
  const CompiledProgram& compiled = given.compiled.emplace(compile_model(file, options));
  notes.insert(notes.end(), compiled.notes.begin(), compiled.notes.end());
  return {LoadedModel{file.path, Format::kProgram, compiled.program}, notes};
}

void save(const LoadedModel& file, const Options& options, const std::string& path,
          const std::optional<NamedArrays>& example) {
  std::vector<Tensors> bundle;
  if (std::optional<Tensors> inputs = conform(file, "", example)) bundle.push_back(*inputs);
  if (options.compiled && !names_package(path)) {
    save_program(file, options.compiled->program, path, bundle);
  } else {
    export_model(file, options.resolved, path, bundle);
  }
}

TextAndJson verify(const LoadedModel& file, const LoadedModel* against, const Options& options,
                   const std::string& function, const std::optional<NamedArrays>& inputs,
                   double min_psnr) {
  VerifyOptions wanted{options.resolved, function, conform(file, function, inputs), min_psnr};
  if (options.compiled) wanted.compiled = options.compiled->program;
  const Verification result = verify_model(file, against, wanted);
  return {to_string(result), to_json(result)};
}

TextAndJson inspect(const LoadedModel& file, const Options& options, const std::string& function,
                    const std::string& html) {
  const Inspection result = options.compiled && file.is_source()
                                ? inspect_compiled(file, *options.compiled, function)
                                : inspect_model(file, options.resolved, function);
  if (!html.empty()) write_file(html, html_report(file, result, {options.resolved}));
  return {to_string(result), to_json(result)};
}

TextAndJson check(const LoadedModel& file, const Options& options) {
  const CheckReport result = check_model(file, {options.resolved});
  return {to_text(result), to_json(result)};
}

TextAndJson check_path(const std::string& path, const Options& options) {
  const CheckReport result = check_file(path, options.for_check());
  return {to_text(result), to_json(result)};
}

TextAndJson explain(const std::string& log, const std::string& model) {
  Explanation result = explain_log(log);
  if (!model.empty()) locate_in_model(result, model);
  return {to_text(result), to_json(result)};
}

}  // namespace

void bind_tools(nb::module_& module) {
  nb::class_<Options>(module, "Options")
      .def(nb::init<>())
      .def_rw("backends", &Options::backends)
      .def_rw("min_os", &Options::min_os)
      .def_rw("precision", &Options::precision)
      .def_rw("min_psnr", &Options::min_psnr)
      .def_rw("shapes", &Options::shapes)
      .def_rw("cpu_ops", &Options::cpu_ops)
      .def_rw("cpu_nodes", &Options::cpu_nodes)
      .def_rw("require_full", &Options::require_full);
  const auto any = nb::arg();
  const auto optional = nb::arg().none();
  module.def("compile", compile, any, any, optional, WithoutGil());
  module.def("save", save, any, any, any, optional, WithoutGil());
  module.def("verify", verify, any, optional, any, any, optional, any, WithoutGil());
  module.def("inspect", inspect, WithoutGil());
  module.def("check", check, WithoutGil());
  module.def("check_path", check_path, WithoutGil());
  module.def("explain", explain, WithoutGil());
}

}  // namespace pippin::python
