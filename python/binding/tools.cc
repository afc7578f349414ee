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
#include "compiler/compile.h"
#include "mil/opset.h"

namespace pippin::python {
namespace {

using Strings = std::vector<std::string>;
using TextAndJson = std::pair<std::string, std::string>;

struct Options {
  Strings backends = {"coreml", "cpu"};
  std::string min_os = "ios17";
  std::string precision = "fp16";
  double min_psnr = kDefaultMinPsnr;
  Strings shapes;
  Strings cpu_ops;
  Strings cpu_nodes;
  bool require_full = false;

  CompileOptions resolved;  // By `compile`; until then, the defaults.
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

CompileOptions resolve(const Options& given, const Function& function) {
  CompileOptions options;
  options.backends.clear();
  for (const std::string& name : given.backends) {
    const std::optional<Backend> backend = parse_enum<Backend>(name);
    require(backend.has_value(), "back end {} is not one of {}", quote(name),
            join(enum_names(Backend{})));
    options.backends.push_back(*backend);
  }
  const std::optional<Precision> precision = parse_enum<Precision>(given.precision);
  require(precision || given.precision == "mixed", "precision {} is not one of {}, mixed",
          quote(given.precision), join(enum_names(Precision{})));
  options.precision = precision.value_or(Precision::kFp16);
  options.opset = mil::parse_min_os(given.min_os);
  options.shapes = parse_shapes(given.shapes, function);
  options.cpu_ops = {given.cpu_ops.begin(), given.cpu_ops.end()};
  options.cpu_nodes = {given.cpu_nodes.begin(), given.cpu_nodes.end()};
  options.require_full = given.require_full;
  return options;
}

std::pair<LoadedModel, Notes> compile(const LoadedModel& file, Options& given,
                                      const std::optional<NamedArrays>& example) {
  const Function& function = file.function("");
  const std::optional<Tensors> inputs = conform(file, "", example);
  CompileOptions& options = given.resolved = resolve(given, function);
  if (inputs && options.shapes.empty() && has_unbounded_input(function)) {
    options.shapes = shapes_of(function, *inputs);
  }
  return about_file(file.path, [&] {
    Notes notes;
    if (given.precision == "mixed") {
      require(inputs.has_value(), "mixed precision needs example inputs");
      notes.push_back(to_string(mix_precision(file, function, {*inputs}, options, given.min_psnr)));
    }
    const CompiledProgram compiled = compile_program(file.model().clone(), options);
    notes.insert(notes.end(), compiled.notes.begin(), compiled.notes.end());
    return std::pair{LoadedModel{file.path, Format::kProgram, compiled.program}, notes};
  });
}

void save(const LoadedModel& file, const Options& options, const std::string& path,
          const std::optional<NamedArrays>& bundle) {
  const std::optional<Tensors> inputs = conform(file, "", bundle);
  export_model(file, options.resolved, path,
               inputs ? std::vector<Tensors>{*inputs} : std::vector<Tensors>());
}

TextAndJson verify(const LoadedModel& file, const LoadedModel* against, const Options& options,
                   const std::string& function, const std::optional<NamedArrays>& inputs,
                   double min_psnr) {
  const Verification result = verify_model(
      file, against, {options.resolved, function, conform(file, function, inputs), min_psnr});
  return {to_string(result), to_json(result)};
}

TextAndJson inspect(const LoadedModel& file, const Options& options, const std::string& function,
                    const std::string& html) {
  const Inspection result = inspect_model(file, options.resolved, function);
  if (!html.empty()) write_file(html, html_report(file, result, {options.resolved}));
  return {to_string(result), to_json(result)};
}

TextAndJson check(const LoadedModel& file, const Options& options) {
  const CheckReport result = check_model(file, {options.resolved});
  return {to_text(result), to_json(result)};
}

TextAndJson check_path(const std::string& path, const Options& given, bool check_os) {
  CheckOptions options{{}, check_os};
  options.compile.opset = mil::parse_min_os(given.min_os);
  const CheckReport result = check_file(path, options);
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
