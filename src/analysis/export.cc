#include "analysis/export.h"

#include <algorithm>
#include <filesystem>

#include "analysis/json.h"
#include "analysis/verify.h"
#include "base/quote_path.h"
#include "base/require.h"
#include "compiler/compile.h"
#include "compiler/summary.h"
#include "eval/random_streams.h"
#include "frontends/coreml/import.h"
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

// A package is read again, without the simulator's checks.
Model model_to_compile(const LoadedModel& loaded) {
  if (!loaded.package) return loaded.model().clone();
  return coreml::import_package(*loaded.package, coreml::Interface::kSource,
                                coreml::Purpose::kRecompile);
}

Exported export_package(const LoadedModel& loaded, const CompileOptions& options,
                        const std::string& path, const AppOptions& app) {
  AppPackage compiled = about_file(
      loaded.path, [&] { return compile_for_app(model_to_compile(loaded), options, app); });
  mil::write_package(compiled.package, path);
  Partition whole{Backend::kCoreMl};
  for (const mil::Operation& operation : compiled.package.functions[0].body.operations) {
    if (operation.type != "const") whole.nodes.push_back(static_cast<int>(whole.nodes.size()));
  }
  std::string summary =
      fmt::format("  Core ML  100% of the arithmetic: {} in {}, for {} and later\n",
                  count_of(std::ssize(whole.nodes), "operation"), options.precision,
                  mil::oldest_os(options.opset));
  if (const auto& compression = compiled.compression) {
    summary += fmt::format(
        "  weights  {} as {}: {}, from {}\n", count_of(compression->weights, "tensor"),
        *app.weights, byte_size(compression->bytes_after), byte_size(compression->bytes_before));
  }
  return {path,    size_on_disk(path),  std::move(summary), std::move(compiled.notes),
          {whole}, compiled.compression};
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

CompiledProgram compile_model(const LoadedModel& loaded, const CompileOptions& options) {
  return about_file(loaded.path,
                    [&] { return compile_program(model_to_compile(loaded), options); });
}

Exported export_model(const LoadedModel& loaded, const CompileOptions& options,
                      const std::string& path, const std::vector<Tensors>& bundle,
                      const AppOptions& app) {
  if (names_package(path)) {
    require(bundle.empty(), "a package cannot hold test cases\n  help: write a .pippin program");
    return export_package(loaded, options, path, app);
  }
  require(
      app.is_empty(),
      "a program takes no --image, --labels, --weights or metadata\n  help: write an .mlpackage");
  CompiledProgram compiled = compile_model(loaded, options);
  save_program(loaded, compiled.program, path, bundle);
  return {path, size_on_disk(path), to_string(summarize(compiled.program)),
          std::move(compiled.notes), compiled.program.partitions()};
}

void save_program(const LoadedModel& loaded, const Program& program, const std::string& path,
                  const std::vector<Tensors>& bundle) {
  (bundle.empty() ? program : with_test_cases(program, loaded, bundle)).save(path);
}

void measure_compression(const LoadedModel& package, const LoadedModel& source,
                         std::optional<Tensors> inputs, Exported& exported) {
  const bool is_seeded = !inputs;
  const Verification verification = verify_model(package, &source, {.inputs = std::move(inputs)});
  const Comparison& worst =
      *std::ranges::min_element(verification.outputs, {}, &Comparison::psnr_db);
  exported.psnr_db = worst.psnr_db;
  exported.summary += fmt::format(
      "  PSNR     {:.1f} dB for output {} against the source, simulated on {}\n", worst.psnr_db,
      quote(worst.name), is_seeded ? "random inputs (-i gives real ones)" : "your inputs");
}

std::string to_json(const Exported& exported) {
  JsonValue weights;
  if (const auto& compression = exported.compression) {
    weights = JsonValue{{"count", compression->weights},
                        {"bytes_before", compression->bytes_before},
                        {"bytes_after", compression->bytes_after},
                        {"psnr_db", exported.psnr_db ? JsonValue(*exported.psnr_db) : JsonValue()}};
  }
  JsonValue partitions = JsonValue::array();
  for (const Partition& partition : exported.partitions) {
    partitions.push({{"backend", to_string(partition.backend)}, {"nodes", partition.nodes.size()}});
  }
  return JsonValue{{"output", exported.path},
                   {"bytes", exported.bytes},
                   {"partitions", partitions},
                   {"weights", weights},
                   {"notes", exported.notes}}
      .dump();
}

}  // namespace pippin
