#include "diagnose/verify.h"

#include "cli/commands.h"
#include "cli/flags.h"

namespace pippin::cli {
namespace {

class VerifyCommand : public Command {
  Description describe() const override {
    return {"verify", "Compare the simulated Core ML form's results with the source's",
            "  pippin verify model.onnx\n"
            "  pippin verify model.mlpackage --against model.onnx -i inputs.npz\n"
            "  pippin verify model.pippin        (replays its bundled cases)"};
  }

  void declare(Options options) override {
    model_.declare(options);
    options.add({"--against", "SOURCE", "The model that it was compiled from"}, against_);
    declare_threads(options, options_.threads);
    options.flag("--simulate", "Accepted for symmetry: verify always simulates", simulate_);
    inputs_.declare(options);
    compile_.declare(options);
  }

  Status run() override {
    const LoadedModel loaded = model_.load();
    const Function& function = loaded.function(model_.function);
    std::optional<LoadedModel> against;
    if (!against_.empty()) against = load_model(against_);
    options_.function = model_.function;
    CompileRequest request = compile_.request(function, inputs_);
    options_.min_psnr = request.min_psnr;
    options_.inputs = inputs_.read(loaded, function, request.options.shapes);
    request.threads = options_.threads;
    if (loaded.is_source()) {
      Notes ignored;
      const Tensors inputs =
          options_.inputs ? *options_.inputs
          : function.test_cases.empty()
              ? about_file(loaded.path,
                           [&] {
                             return seeded_inputs(loaded, function, request.options.shapes,
                                                  ignored);
                           })
              : function.test_cases[0].inputs;
      if (request.options.shapes.empty()) request.options.shapes = shapes_of(function, inputs);
      if (options_.inputs && &function == &loaded.function("")) request.samples = {inputs};
    }
    const Verification verification =
        verify(Compilation(loaded, std::move(request)), against ? &*against : nullptr, options_);
    print_notes(verification.notes);
    print(present(verification, model_.json));
    return verification.ok() ? kFine : kCheckFailed;
  }

  ModelFlags model_;
  InputFlags inputs_;
  CompileFlags compile_;
  VerifyOptions options_;
  std::string against_;
  bool simulate_ = false;
};

}  // namespace

std::unique_ptr<Command> verify_command() { return std::make_unique<VerifyCommand>(); }

}  // namespace pippin::cli
