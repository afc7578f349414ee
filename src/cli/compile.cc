#include "analysis/export.h"
#include "analysis/results.h"
#include "cli/commands.h"
#include "cli/flags.h"

namespace pippin::cli {
namespace {

class CompileCommand : public Command {
  Description describe() const override {
    return {"compile", "Write a Core ML package, or a program for Pippin's runtime",
            "  pippin compile model.onnx -o model.mlpackage\n"
            "  pippin compile model.onnx -o model.mlpackage --shape x=1x3x640x640 --min-os ios16\n"
            "  pippin compile model.onnx -o model.mlpackage -i inputs.npz\n"
            "  pippin compile model.pt2 -o model.pippin --bundle inputs.npz"};
  }

  void declare(Options options) override {
    model_.declare(options);
    options.add({"-o,--output", "OUT", "Ends in .mlpackage or .pippin", true}, output_);
    options.add({"--bundle", "IN.npz", "Store these inputs and their outputs, for `verify`"},
                bundles_);
    options.add({"--min-psnr", "DB", "What the trial run must reach (default: 35)"}, min_psnr_);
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
    CompileRequest request = compile_.resolve(function);
    const std::vector<ShapeRequest>& shapes = request.options.shapes;
    std::vector<Tensors> bundle;
    for (const std::string& file : bundles_) {
      bundle.push_back(*InputFlags{{file}}.read(loaded, function, shapes));
    }
    request.app = app_.resolve(inputs_);
    request.app.labels = align_labels(request.app.labels, function);
    request.min_psnr = min_psnr_;
    request.samples = bundle;
    if (auto given = inputs_.read(loaded, function, shapes))
      request.samples.push_back(*std::move(given));
    const Exported exported = export_model(loaded, request, output_, bundle);
    print_notes(exported.notes);
    fmt::print("{}", model_.json ? to_json(exported)
                                 : fmt::format("wrote {} ({})\n{}", printable(output_),
                                               byte_size(exported.bytes), exported.summary));
    return kFine;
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
