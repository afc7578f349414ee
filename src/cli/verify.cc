#include "analysis/verify.h"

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
    options.add({"--min-psnr", "DB", "The pass mark for floats (default: 35)"}, options_.min_psnr);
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
    options_.compile = compile_.resolve(function).options;
    options_.inputs = inputs_.read(loaded, function, options_.compile.shapes);
    const Verification verification = verify_model(loaded, against ? &*against : nullptr, options_);
    print_notes(verification.notes);
    fmt::print("{}", model_.json ? to_json(verification) : to_string(verification));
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
