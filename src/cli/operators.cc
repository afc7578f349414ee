#include "base/format.h"
#include "cli/commands.h"
#include "cli/print.h"
#include "frontends/torch/import.h"

namespace pippin::cli {
namespace {

class OperatorsCommand : public Command {
  Description describe() const override {
    return {"operators", "List the PyTorch operators that Pippin imports",
            "  pippin operators | grep pool"};
  }

  void declare(Options /*options*/) override {}

  Status run() override {
    print(join(torch::operator_schemas(), "\n") + '\n');
    return kFine;
  }
};

}  // namespace

std::unique_ptr<Command> operators_command() { return std::make_unique<OperatorsCommand>(); }

}  // namespace pippin::cli
