#include "analysis/export.h"

#include <filesystem>

#include "analysis/json.h"
#include "base/quote_path.h"
#include "base/require.h"
#include "compiler/summary.h"
#include "eval/random_streams.h"
#include "mil/opset.h"
#include "mil/package.h"
#include "runtime/session.h"

namespace pippin {
namespace fs = std::filesystem;
namespace {

int64_t size_on_disk(const std::string& path) {
  if (!fs::is_directory(path)) return static_cast<int64_t>(fs::file_size(path));
  int64_t total = 0;
  for (const auto& entry : fs::recursive_directory_iterator(path)) {
    if (entry.is_regular_file()) total += static_cast<int64_t>(entry.file_size());
  }
  return total;
}

Program with_test_cases(const Program& program, const LoadedModel& source,
                        const std::vector<Tensors>& bundle) {
  Model model = program.model().clone();
  const eval::FixedNoise noise;
  SessionOptions on_cpu;
  on_cpu.backends = {};
  Session session(runnable(source), on_cpu);
  for (const Tensors& inputs : bundle) {
    session.reset_state();
    model.functions[0].test_cases.push_back(
        {inputs, about_file(source.path, [&] { return session.run(inputs); })});
  }
  std::vector<Partitions> partitions(model.functions.size());
  for (int i = 0; i < std::ssize(partitions); ++i) partitions[i] = program.partitions(i);
  return Program(std::move(model), std::move(partitions));
}

Exported export_package(const LoadedModel& loaded, const CompileRequest& request,
                        const std::string& path) {
  BuiltPackage built = build_package(loaded, request);
  mil::write_package(built.package, path);
  Partition whole{Backend::kCoreMl};
  for (const mil::Operation& operation : built.package.functions[0].body.operations) {
    if (operation.type != "const") whole.nodes.push_back(static_cast<int>(whole.nodes.size()));
  }
  std::string summary =
      fmt::format("  Core ML  100% of the arithmetic: {}, for {} and later\n  {}\n",
                  count_of(std::ssize(whole.nodes), "operation"),
                  mil::oldest_os(built.precision.options.opset), built.precision);
  if (const auto& compression = built.compression) {
    summary += fmt::format("  weights  {} as {}: {}, from {}\n  PSNR     {}\n",
                           count_of(compression->weights, "tensor"), *request.app.weights,
                           byte_size(compression->bytes_after),
                           byte_size(compression->bytes_before), *built.compressed);
  }
  return {.path = path,
          .bytes = size_on_disk(path),
          .summary = std::move(summary),
          .notes = std::move(built.notes),
          .partitions = {whole},
          .precision = std::move(built.precision),
          .compression = built.compression,
          .compressed = std::move(built.compressed)};
}

JsonValue psnr_json(const std::optional<TrialResult>& trial) {
  return trial ? JsonValue(trial->worst.psnr_db) : JsonValue();
}

JsonValue precision_json(const PrecisionReport& report) {
  const std::set<std::string>& layers = report.options.fp32_layers;
  return {{"fp16_share", report.fp16_share},
          {"fp32_layers", std::vector(layers.begin(), layers.end())},
          {"tried_on", report.trial ? JsonValue(report.trial->inputs) : JsonValue()},
          {"psnr_db", psnr_json(report.trial)}};
}

}  // namespace

bool names_package(std::string_view path) {
  const std::string_view name = path.substr(0, path.find_last_not_of('/') + 1);
  require(name.ends_with(".mlpackage") || path.ends_with(".pippin"),
          "cannot tell what to write to {}\n  help: end the name in .mlpackage for Xcode, or in "
          ".pippin for Pippin's runtime",
          quote_path(path));
  return name.ends_with(".mlpackage");
}

Exported export_model(const LoadedModel& loaded, const CompileRequest& request,
                      const std::string& path, const std::vector<Tensors>& bundle) {
  if (names_package(path)) {
    require(bundle.empty(), "a package cannot hold test cases\n  help: write a .pippin program");
    return export_package(loaded, request, path);
  }
  BuiltProgram built = build_program(loaded, request);
  save_program(loaded, built.program, path, bundle);
  return {.path = path,
          .bytes = size_on_disk(path),
          .summary = fmt::format("{}  {}\n", summarize(built.program), built.precision),
          .notes = std::move(built.notes),
          .partitions = built.program.partitions(),
          .precision = std::move(built.precision)};
}

void save_program(const LoadedModel& loaded, const Program& program, const std::string& path,
                  const std::vector<Tensors>& bundle) {
  (bundle.empty() ? program : with_test_cases(program, loaded, bundle)).save(path);
}

std::string to_json(const Exported& exported) {
  JsonValue weights;
  if (const auto& compression = exported.compression) {
    weights = JsonValue{{"count", compression->weights},
                        {"bytes_before", compression->bytes_before},
                        {"bytes_after", compression->bytes_after},
                        {"psnr_db", psnr_json(exported.compressed)}};
  }
  JsonValue partitions = JsonValue::array();
  for (const Partition& partition : exported.partitions) {
    partitions.push({{"backend", to_string(partition.backend)}, {"nodes", partition.nodes.size()}});
  }
  return JsonValue{{"output", exported.path},  {"bytes", exported.bytes},
                   {"partitions", partitions}, {"precision", precision_json(exported.precision)},
                   {"weights", weights},       {"notes", exported.notes}}
      .dump();
}

}  // namespace pippin
