// Keeping an output from taking the place of an input.
#pragma once

#include <string>
#include <vector>

namespace pippin {

// Stands for one command or call. While it lives, every file that this thread reads is noted, and
// a StagedOutput refuses to replace one. Guards nest, and an outer one also learns what an inner
// one does.
class InputGuard {
 public:
  // `paths` are inputs that were read earlier, as another guard gave them.
  explicit InputGuard(std::vector<std::string> paths = {});
  InputGuard(const InputGuard&) = delete;
  InputGuard& operator=(const InputGuard&) = delete;
  ~InputGuard();

  const std::vector<std::string>& paths() const { return paths_; }  // Absolute, with no links.

  static void note(const std::string& path);
  static bool is_input(const std::string& path);  // Under any name, through links of either kind.

 private:
  std::vector<std::string> paths_;
  InputGuard* outer_;
};

}  // namespace pippin
