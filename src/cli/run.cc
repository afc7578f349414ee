#include "base/require.h"
#include "cli/commands.h"
#include "cli/flags.h"
#include "diagnose/verify.h"
#include "driver/saved_results.h"

namespace pippin::cli {
namespace {

class RunCommand : public Command {
  Description describe() const override {
    return {"run", "Run a model on arrays or a picture; a package is simulated",
            "  pippin run model.onnx -i inputs.npz -o outputs.npz\n"
            "  pippin run model.pippin -i ids=ids.npy -i mask=mask.npy --simulate\n"
            "  pippin run model.mlpackage -i cat.jpg --mean 127.5 --std 127.5 --labels labels.txt"};
  }

  void declare(Options options) override {
    model_.declare(options, "model,--model_path");  // As ExecuTorch's runners spell it.
    options.add({"-o,--output", "OUT", "Save the outputs as .npz, or the only one as .npy or .png"},
                output_);
    options.add(
        {"--labels", "FILE", "Print the best classes, named by a text, JSON, YAML or CSV file"},
        labels_);
    options.add({"--top", "N", "How many classes (default: 5)"}, top_);
    declare_session(options, session_);
    options.flag("--reference", "Use only the plain reference kernels, with no passes", reference_);
    options.flag("--bundled_program", "Also replay the bundled cases; fail if any differs",
                 replays_cases_);
    inputs_.declare(options);
    compile_.declare(options);
  }

  Status run() override {
    const LoadedModel loaded = model_.load();
    const Function& function = loaded.function(model_.function);
    const std::vector<std::string> labels =
        align_labels(labels_.empty() ? own_labels(loaded.model()) : read_labels(labels_), function);
    if (!output_.empty()) require_outputs_name(output_, function);
    const Status status = replays_cases_ ? replay(loaded, function) : kFine;
    RunResult result{
        named_outputs(function, compute(loaded, function, gather_inputs(loaded, function)))};
    if (!labels.empty()) {
      result.classes = about_file(labels_.empty() ? loaded.path : labels_,
                                  [&] { return top_classes(result.outputs, labels, top_); });
    }
    if (!output_.empty()) save_outputs(output_, result.outputs);
    if (model_.json || !labels.empty() || output_.empty()) print(present(result, model_.json));
    return status;
  }

  Status replay(const LoadedModel& loaded, const Function& function) const {
    require(!function.test_cases.empty(),
            "{}: there is no bundled case\n  help: leave out --bundled_program",
            printable(loaded.path));
    const auto run = [&](const Tensors& inputs) { return compute(loaded, function, inputs); };
    Notes failures;
    for (const Judgement& output : replay_cases(loaded, function, run).outputs) {
      if (output.ok()) continue;
      failures.push_back(
          make_note("bundled-case",
                    format_text("bundled output {}: {}", quote(output.name), output.problem)));
    }
    print_notes(failures.empty() ? Notes{make_note("bundled-case", "every bundled case agrees")}
                                 : failures);
    return failures.empty() ? kFine : kCheckFailed;
  }

  Tensors gather_inputs(const LoadedModel& loaded, const Function& function) const {
    if (auto given = inputs_.read(loaded, function, compile_.request(function).options.shapes))
      return *given;
    Notes notes;
    Tensors inputs = about_file(loaded.path, [&] { return default_inputs(function, notes); });
    print_notes(notes);
    return inputs;
  }

  Tensors compute(const LoadedModel& loaded, const Function& function,
                  const Tensors& inputs) const {
    Tensors results;
    if (reference_) {
      results = about_file(loaded.path, [&] { return run_reference(function, inputs); });
    } else {
      Session session = open_session(loaded, model_, session_, compile_, inputs);
      results = about_file(loaded.path, [&] { return session.run(inputs); });
      print_notes(describe_fallbacks(session));
    }
    if (loaded.package) print_notes({make_note("simulated", "Core ML was simulated on the CPU")});
    return results;
  }

  ModelFlags model_;
  InputFlags inputs_;
  CompileFlags compile_;
  RunSettings session_;
  std::string output_;
  std::string labels_;
  int top_ = 5;
  bool reference_ = false;
  bool replays_cases_ = false;
};

}  // namespace

std::unique_ptr<Command> run_command() { return std::make_unique<RunCommand>(); }

}  // namespace pippin::cli
