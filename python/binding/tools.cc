// Compiling, and the analyses. Each analysis gives its text and its JSON.
#include "analysis/check/check.h"
#include "analysis/explain/explain.h"
#include "analysis/export.h"
#include "analysis/inspect.h"
#include "analysis/report/report.h"
#include "analysis/saved_results.h"
#include "analysis/verify.h"
#include "base/input_guard.h"
#include "binding.h"
#include "cli/flags.h"

namespace pippin::python {
namespace {

using TextAndJson = std::pair<std::string, std::string>;

struct Options : cli::CompileFlags {
  double min_psnr = kDefaultMinPsnr;

  // Set by `compile`, so that what follows it need not compile again.
  CompileRequest request;
  std::optional<BuiltProgram> built;

  const CompileOptions& resolved() const {
    return built ? built->precision.options : request.options;
  }
};

std::optional<Tensors> conform(const LoadedModel& file, const std::string& function,
                               const std::optional<NamedArrays>& arrays) {
  if (!arrays) return std::nullopt;
  Notes ignored;
  const Function& target = file.function(function);
  return about_file(file.path, [&] { return conform_inputs(target, borrow(*arrays), ignored); });
}

std::pair<LoadedModel, Notes> compile(const LoadedModel& file, Options& given,
                                      const std::optional<NamedArrays>& example, int threads) {
  const Function& function = file.function("");
  CompileRequest& request = given.request = given.resolve(function);
  request.min_psnr = given.min_psnr;
  request.threads = threads;
  // A name in a Python list is whole, even if it holds a comma.
  request.options.cpu_nodes = {given.cpu_nodes.begin(), given.cpu_nodes.end()};
  if (std::optional<Tensors> inputs = conform(file, "", example)) {
    if (request.options.shapes.empty()) request.options.shapes = bounding_shapes(function, *inputs);
    for (Tensor& input : *inputs) input = input.clone();  // `save` tries them again.
    request.samples = {*std::move(inputs)};
  }
  const BuiltProgram& built = given.built.emplace(build_program(file, request));
  Notes notes = built.notes;
  if (built.precision.trial) notes.push_back(to_string(built.precision));
  return {LoadedModel{file.path, Format::kProgram, built.program}, notes};
}

Notes save(const LoadedModel& file, const Options& options, const Path& path,
           const std::optional<NamedArrays>& example) {
  const InputGuard sources(file.files);
  std::vector<Tensors> bundle;
  if (std::optional<Tensors> inputs = conform(file, "", example)) bundle.push_back(*inputs);
  if (options.built && !names_package(path.string())) {
    save_program(file, options.built->program, path, bundle);
    return {};
  }
  Exported exported = export_model(file, options.request, path, bundle);
  if (exported.precision.trial) exported.notes.push_back(to_string(exported.precision));
  return std::move(exported.notes);
}

TextAndJson verify(const LoadedModel& file, const LoadedModel* against, const Options& options,
                   const std::string& function, const std::optional<NamedArrays>& inputs,
                   double min_psnr) {
  VerifyOptions wanted{options.resolved(), function, conform(file, function, inputs), min_psnr};
  if (options.built) wanted.compiled = options.built->program;
  const Verification result = verify_model(file, against, wanted);
  return {to_string(result), to_json(result)};
}

TextAndJson inspect(const LoadedModel& file, const Options& options, const std::string& function,
                    const Path& html) {
  const Inspection result = options.built && file.is_source()
                                ? inspect_compiled(file, *options.built, function)
                                : inspect_model(file, options.resolved(), function);
  const InputGuard sources(file.files);
  if (!html.empty()) save_page(html, html_report(file, result, {options.resolved()}));
  return {to_string(result), to_json(result)};
}

TextAndJson check(const LoadedModel& file, const Options& options) {
  const CheckReport result = check_model(file, {options.resolved()});
  return {to_text(result), to_json(result)};
}

TextAndJson check_path(const Path& path, const Options& options) {
  const CheckReport result = check_file(path, options.for_check());
  return {to_text(result), to_json(result)};
}

TextAndJson explain(const std::string& log, const Path& model) {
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
  module.def("compile", compile, any, any, optional, any, WithoutGil());
  module.def("save", save, any, any, any, optional, WithoutGil());
  module.def("verify", verify, any, optional, any, any, optional, any, WithoutGil());
  module.def("inspect", inspect, WithoutGil());
  module.def("check", check, WithoutGil());
  module.def("check_path", check_path, WithoutGil());
  module.def("explain", explain, WithoutGil());
}

}  // namespace pippin::python
