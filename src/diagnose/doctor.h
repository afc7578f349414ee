// Which back ends work on this machine.
#pragma once

#include <string>
#include <vector>

#include "runtime/overlay.h"

namespace pippin {

struct Checkup {
  struct BackendStatus {
    Backend backend = Backend::kCpu;
    bool available = false;
    std::string reason;  // Why not; or if it is, what it is.
  };
  struct TestResult {
    Backend backend = Backend::kCpu;
    std::string name;
    bool ok = false;
    std::string detail;
  };

  std::string os;
  std::string processor;
  std::vector<BackendStatus> backends;
  std::vector<TestResult> tests;

  bool ok() const;  // Whether every test passed.
};

Checkup examine_machine();

// Runs every case on every available delegate, each in a child process, because a framework may
// abort or hang. `program` is the `pippin` command, whose `doctor --case` calls `run_doctor_case`.
void add_self_tests(Checkup& checkup, const std::string& program);

// `which` is "BACKEND:CASE". The process is killed if it takes minutes.
std::string run_doctor_case(const std::string& which);

}  // namespace pippin
