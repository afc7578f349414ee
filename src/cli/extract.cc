#include "driver/extract.h"

#include "base/format.h"
#include "cli/commands.h"
#include "cli/print.h"

namespace pippin::cli {
namespace {

class ExtractCommand : public Command {
  Description describe() const override {
    return {"extract", "Write out the Core ML packages inside an ExecuTorch program",
            "  pippin extract model.pte -o packages"};
  }

  void declare(Options options) override {
    options.add({"model", "MODEL", "A .pte or .bpte file", true}, program_);
    options.add({"-o,--output", "FOLDER", "Where to put them (default: here)"}, folder_);
  }

  Status run() override {
    for (const std::string& path : extract_packages(program_, folder_)) {
      print(printable(path) + '\n');
    }
    return kFine;
  }

  std::string program_;
  std::string folder_ = ".";
};

}  // namespace

std::unique_ptr<Command> extract_command() { return std::make_unique<ExtractCommand>(); }

}  // namespace pippin::cli
