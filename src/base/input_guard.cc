#include "base/input_guard.h"

#include <filesystem>
#include <utility>

namespace pippin {
namespace fs = std::filesystem;
namespace {

thread_local InputGuard* innermost_guard = nullptr;

}  // namespace

InputGuard::InputGuard(std::vector<std::string> paths)
    : paths_(std::move(paths)), outer_(std::exchange(innermost_guard, this)) {}

InputGuard::~InputGuard() { innermost_guard = outer_; }

void InputGuard::note(const std::string& path) {
  if (!innermost_guard) return;
  std::error_code error;
  const fs::path real = fs::canonical(path, error);
  if (error) return;
  for (InputGuard* guard = innermost_guard; guard; guard = guard->outer_)
    guard->paths_.push_back(real);
}

bool InputGuard::is_input(const std::string& path) {
  std::error_code ignored;
  for (const InputGuard* guard = innermost_guard; guard; guard = guard->outer_) {
    for (const std::string& input : guard->paths_) {
      if (fs::equivalent(input, path, ignored)) return true;
    }
  }
  return false;
}

}  // namespace pippin
