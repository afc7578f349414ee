#include "diagnose/doctor.h"

#include <spawn.h>
#include <sys/utsname.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <csignal>
#include <cstring>

#include "base/require.h"
#include "base/thread_pool.h"
#include "diagnose/self_test.h"
#include "io/text.h"
#include "runtime/apple/foundation.h"
#include "runtime/cpu/kernels/kernels.h"
#include "runtime/delegate.h"

extern char** environ;

namespace pippin {
namespace {

constexpr unsigned kSecondsPerCase = 300;
constexpr size_t kLongestDetail = 2000;

struct Outcome {
  int status = 0;
  std::string output;  // Both streams.
};

Outcome run_child(std::vector<std::string> words) {
  std::vector<char*> arguments;
  for (std::string& word : words) arguments.push_back(word.data());
  arguments.push_back(nullptr);

  int ends[2];
  require(pipe(ends) == 0, "cannot make a pipe: {}", std::strerror(errno));
  posix_spawn_file_actions_t actions;
  posix_spawn_file_actions_init(&actions);
  posix_spawn_file_actions_adddup2(&actions, ends[1], STDOUT_FILENO);
  posix_spawn_file_actions_adddup2(&actions, ends[1], STDERR_FILENO);
  pid_t child = 0;
  const int error =
      posix_spawnp(&child, arguments[0], &actions, nullptr, arguments.data(), environ);
  posix_spawn_file_actions_destroy(&actions);
  close(ends[1]);

  Outcome outcome;
  char piece[4096];
  for (ssize_t size; (size = read(ends[0], piece, sizeof(piece))) != 0;) {
    if (size < 0 && errno != EINTR) break;
    if (size > 0) outcome.output.append(piece, size);
  }
  close(ends[0]);
  require(error == 0, "cannot start {}: {}", quote(words[0]), std::strerror(error));
  while (waitpid(child, &outcome.status, 0) < 0 && errno == EINTR) continue;
  return outcome;
}

Checkup::TestResult run_in_child(const std::string& program, Backend backend,
                                 const std::string& name) {
  const auto [status, output] =
      run_child({program, "doctor", "--case", format_text("{}:{}", backend, name)});
  std::string detail(trimmed(output));
  detail.erase(0, detail.size() - std::min(detail.size(), kLongestDetail));
  std::replace(detail.begin(), detail.end(), '\n', ' ');
  if (WIFSIGNALED(status)) {
    const int signal = WTERMSIG(status);
    detail = format_text("{}: {}", signal == SIGALRM ? "it hung" : strsignal(signal), detail);
  }
  return {backend, name, status == 0, detail};
}

}  // namespace

bool Checkup::ok() const {
  return std::all_of(tests.begin(), tests.end(), [](const TestResult& test) { return test.ok; });
}

Checkup examine_machine() {
  utsname system{};
  uname(&system);
  std::vector<std::string_view> kernels;
  for (const cpu::Kernels& table : cpu::supported_kernels()) kernels.push_back(table.name);

  Checkup checkup{
      .os = format_text("{} {}", system.sysname, system.release),
      .processor = format_text("{}, {}", system.machine, count_of(available_cores(), "core")),
      .backends = {{Backend::kCpu, true, "kernels for " + join(kernels)}}};
  if (!apple::missing_runtime()) checkup.os += ", " + apple::os_description();
  for (const auto& delegate : system_delegates()) {
    const std::optional<std::string> reason = delegate->unavailable_reason();
    checkup.backends.push_back({delegate->backend(), !reason, reason.value_or(delegate->name())});
  }
  return checkup;
}

void add_self_tests(Checkup& checkup, const std::string& program) {
  for (const auto& [backend, available, reason] : checkup.backends) {
    if (!available || backend == Backend::kCpu) continue;
    for (const std::string& name : self_test_cases()) {
      checkup.tests.push_back(run_in_child(program, backend, name));
    }
  }
}

std::string run_doctor_case(const std::string& which) {
  for (const auto& delegate : system_delegates()) {
    const std::string prefix = format_text("{}:", delegate->backend());
    if (!which.starts_with(prefix)) continue;
    alarm(kSecondsPerCase);
    return run_self_test_case(which.substr(prefix.size()), delegate);
  }
  fail("the case {} is not coreml:NAME or mps:NAME", quote(which));
}

}  // namespace pippin
