#include "analysis/results.h"
#include "analysis/saved_results.h"
#include "base/require.h"
#include "cli/commands.h"
#include "cli/flags.h"
#include "eval/compare.h"
#include "eval/interpreter.h"
#include "eval/random_streams.h"
#include "frontends/coreml/import.h"
#include "io/text.h"

namespace pippin::cli {
namespace {

Tensors run_reference(const Function& function, Tensors inputs) {
  inputs.insert(inputs.end(), function.initial_state.begin(), function.initial_state.end());
  return eval::run(function.graph, inputs);
}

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
    session_.declare(options);
    options.flag("--reference", "Use only the plain reference kernels, with no passes", reference_);
    options.flag("--bundled_program", "Also replay the bundled cases; fail if any differs",
                 replays_cases_);
    inputs_.declare(options);
    compile_.declare(options);
  }

  Status run() override {
    const LoadedModel loaded = model_.load();
    const Function& function = loaded.function(model_.function);
    const std::vector<std::string> labels = align_labels(labels_for(loaded.model()), function);
    if (!output_.empty()) require_outputs_name(output_, function);
    const Status status = replays_cases_ ? replay_cases(loaded, function) : kFine;
    const NamedTensors outputs = compute(loaded, function, gather_inputs(loaded, function));
    const std::vector<RankedClass> classes =
        labels.empty() ? std::vector<RankedClass>()
                       : about_file(labels_.empty() ? loaded.path : labels_,
                                    [&] { return top_classes(outputs, labels, top_); });
    if (!output_.empty()) save_outputs(output_, outputs);
    if (model_.json) {
      fmt::print("{}", results_json(outputs, classes));
    } else if (!classes.empty()) {
      fmt::print("{}", describe_classes(classes));
    } else if (output_.empty()) {
      fmt::print("{}", describe_outputs(outputs));
    }
    return status;
  }

  Status replay_cases(const LoadedModel& loaded, const Function& function) const {
    require(!function.test_cases.empty(),
            "{}: there is no bundled case\n  help: leave out --bundled_program",
            printable(loaded.path));
    Notes failures;
    for (size_t i = 0; i < function.test_cases.size(); ++i) {
      const eval::FixedNoise noise;
      const TestCase& test = function.test_cases[i];
      const NamedTensors outputs = compute(loaded, function, test.inputs);
      for (size_t j = 0; j < test.outputs.size(); ++j) {
        const Comparison result = compare(outputs[j].name, outputs[j].tensor, test.outputs[j]);
        if (result.ok()) continue;
        failures.push_back(fmt::format("bundled case {}: output {}: {}", i + 1, quote(result.name),
                                       result.problem));
      }
    }
    print_notes(failures.empty() ? Notes{"every bundled case agrees"} : failures);
    return failures.empty() ? kFine : kCheckFailed;
  }

  std::vector<std::string> labels_for(const Model& model) const {
    if (!labels_.empty()) return read_labels(labels_);
    const auto own = model.metadata.find(std::string(coreml::kLabelsKey));
    if (own == model.metadata.end()) return {};
    return text_lines(own->second + '\n');  // The last class may have no name.
  }

  Tensors gather_inputs(const LoadedModel& loaded, const Function& function) const {
    if (auto given = inputs_.read(loaded, function, compile_.resolve(function).options.shapes))
      return *given;
    if (!function.test_cases.empty()) {
      print_notes({"there is no -i, so this runs the first bundled case"});
      return function.test_cases[0].inputs;
    }
    Notes none;  // This refuses, listing the inputs, unless the model has none.
    return about_file(loaded.path, [&] { return conform_inputs(function, {}, none); });
  }

  NamedTensors compute(const LoadedModel& loaded, const Function& function,
                       const Tensors& inputs) const {
    Tensors results;
    if (reference_) {
      results = about_file(loaded.path, [&] { return run_reference(function, inputs); });
    } else {
      Session session = session_.open(loaded, model_, compile_, inputs);
      results = about_file(loaded.path, [&] { return session.run(inputs); });
      print_notes(describe_fallbacks(session));
    }
    if (loaded.package) print_notes({"Core ML was simulated on the CPU"});
    NamedTensors outputs;
    for (const NamedValue& output : function.outputs()) {
      outputs.push_back({output.name, results[outputs.size()]});
    }
    return outputs;
  }

  ModelFlags model_;
  InputFlags inputs_;
  CompileFlags compile_;
  SessionFlags session_;
  std::string output_;
  std::string labels_;
  int top_ = 5;
  bool reference_ = false;
  bool replays_cases_ = false;
};

}  // namespace

std::unique_ptr<Command> run_command() { return std::make_unique<RunCommand>(); }

}  // namespace pippin::cli
