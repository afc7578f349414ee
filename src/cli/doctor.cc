#include "diagnose/doctor.h"

#include "base/output_file.h"
#include "cli/commands.h"
#include "cli/print.h"

namespace pippin::cli {
namespace {

class DoctorCommand : public Command {
 public:
  explicit DoctorCommand(std::string program) : program_(std::move(program)) {}

 private:
  Description describe() const override {
    return {"doctor", "Say which back ends work on this machine, and why not",
            "  pippin doctor\n"
            "  pippin doctor --self-test -o report.txt"};
  }

  void declare(Options options) override {
    options.flag("--self-test", "Hold each available delegate to the CPU on small models",
                 self_test_);
    options.add({"--case", "BACKEND:NAME", "Run one of those in this process, as for a debugger"},
                case_);
    options.add({"-o,--output", "FILE", "Also write the report here, to attach to a bug"}, output_);
    options.flag("--json", "Print the result as JSON", json_);
  }

  Status run() override {
    if (!case_.empty()) {
      print(run_doctor_case(case_) + '\n');
      return kFine;
    }
    Checkup checkup = examine_machine();
    if (self_test_) {
      add_self_tests(checkup, program_);
      if (checkup.tests.empty())
        print_notes(
            {make_note("nothing-tested", "no delegate is available, so nothing was tested")});
    }
    const std::string report = present(checkup, json_);
    print(report);
    if (!output_.empty()) write_file(output_, report);
    return checkup.ok() ? kFine : kCheckFailed;
  }

  std::string program_;
  bool self_test_ = false;
  std::string case_;
  std::string output_;
  bool json_ = false;
};

}  // namespace

std::unique_ptr<Command> doctor_command(std::string program) {
  return std::make_unique<DoctorCommand>(std::move(program));
}

}  // namespace pippin::cli
