#include "analysis/export.h"
#include "cli/commands.h"
#include "cli/flags.h"
#include "eval/compare.h"

namespace pippin::cli {
namespace {

class CompileCommand : public Command {
  Description describe() const override {
    return {"compile", "Write a Core ML package, or a program for Pippin's runtime",
            "  pippin compile model.onnx -o model.mlpackage\n"
            "  pippin compile model.onnx -o model.mlpackage --shape x=1x3x640x640 --min-os ios16\n"
            "  pippin compile model.onnx -o model.mlpackage --precision mixed -i inputs.npz\n"
            "  pippin compile model.pt2 -o model.pippin --bundle inputs.npz"};
  }

  void declare(Options options) override {
    model_.declare(options);
    options.add({"-o,--output", "OUT", "Ends in .mlpackage or .pippin", true}, output_);
    options.add({"--bundle", "IN.npz", "Store these inputs and their outputs, for `verify`"},
                bundles_);
    options.add({"--min-psnr", "DB", "What --precision mixed must reach (default: 35)"}, min_psnr_);
    compile_.declare(options);
    app_.declare(options);
    inputs_.declare(options);
  }

  Status run() override {
    names_package(output_);  // Refuses a bad name before any work is done.
    const LoadedModel loaded = model_.load();
    const Function& function = loaded.function("");
    if (!model_.function.empty())
      print_notes({"every function is compiled, whatever --function says"});
    CompileOptions options = compile_.resolve(function, /*can_mix=*/true);
    std::vector<Tensors> bundle;
    for (const std::string& file : bundles_) {
      bundle.push_back(*InputFlags{{file}}.read(loaded, function, options.shapes));
    }
    const AppOptions app = app_.resolve(inputs_);
    std::vector<Tensors> samples = bundle;
    if (auto given = inputs_.read(loaded, function, options.shapes)) {
      if (!compile_.is_mixed() && !app.weights) {
        print_notes({"-i is used only with --precision mixed or --weights"});
      }
      samples.push_back(*std::move(given));
    }
    compile_.mix(loaded, function, samples, min_psnr_, options);
    Exported exported = export_model(loaded, options, output_, bundle, app);
    if (exported.compression) measure(loaded, exported);
    print_notes(exported.notes);
    fmt::print("{}", model_.json ? to_json(exported)
                                 : fmt::format("wrote {} ({})\n{}", printable(output_),
                                               byte_size(exported.bytes), exported.summary));
    return kFine;
  }

  // The package is in place and good, so a run that fails must not fail the command.
  void measure(const LoadedModel& source, Exported& exported) const {
    try {
      const LoadedModel package = load_model(output_);
      const InputFlags inputs = app_.options.images.empty() ? inputs_ : InputFlags{inputs_.files};
      measure_compression(package, source, inputs.read(package, package.function(""), {}),
                          exported);
    } catch (const Error& error) {
      exported.notes.push_back(fmt::format("the PSNR was not measured: {}", error.what()));
    }
  }

  ModelFlags model_;
  CompileFlags compile_;
  AppFlags app_;
  InputFlags inputs_;
  double min_psnr_ = kDefaultMinPsnr;
  std::string output_;
  std::vector<std::string> bundles_;
};

}  // namespace

std::unique_ptr<Command> compile_command() { return std::make_unique<CompileCommand>(); }

}  // namespace pippin::cli
