#include "diagnose/explain/explain.h"

#include <unistd.h>

#include <cstdio>
#include <filesystem>

#include "cli/commands.h"
#include "cli/flags.h"

namespace pippin::cli {
namespace {

std::string read_standard_input() {
  if (isatty(STDIN_FILENO)) print_aside("Paste the log, then press Ctrl-D.\n");
  std::string text;
  char buffer[1 << 16];
  while (const size_t count = std::fread(buffer, 1, sizeof buffer, stdin))
    text.append(buffer, count);
  return text;
}

// The argument is "-", a file, or the pasted text itself.
Bytes read_log(const std::string& argument) {
  if (argument == "-") return Bytes(read_standard_input());
  std::error_code ignored;
  if (argument.find(' ') != std::string::npos && !std::filesystem::exists(argument, ignored)) {
    return Bytes(argument);
  }
  return about_file(argument, [&] { return Bytes::map_file(argument); });
}

class ExplainCommand : public Command {
  Description describe() const override {
    return {"explain", "Find the cause in a Core ML, ExecuTorch or ONNX Runtime log",
            "  pippin explain xcode.log model.mlpackage\n"
            "  pbpaste | pippin explain --model model.pte\n"
            "  pippin explain 'Invalid values in end_ids'"};
  }

  void declare(Options options) override {
    options.add({"log", "LOG", "A file, the text itself, or - for standard input (default)"}, log_);
    options.add({"model,--model", "MODEL", "The model, to have its layers named"}, model_);
    options.flag("--json", "Print the result as JSON", json_);
    compile_.declare(options);
  }

  Status run() override {
    const Bytes log = read_log(log_);
    Explanation explanation = about_file(log_, [&] { return explain_log(log.view()); });
    if (!model_.empty()) locate_in_model(explanation, model_, make_request(compile_.settings()));
    print(present(explanation, json_));
    return kFine;
  }

  std::string log_ = "-";
  std::string model_;
  CompileFlags compile_;
  bool json_ = false;
};

}  // namespace

std::unique_ptr<Command> explain_command() { return std::make_unique<ExplainCommand>(); }

}  // namespace pippin::cli
