#include "present/progress.h"

#include <unistd.h>

#include <cstdio>

#include "base/format.h"

namespace pippin {

void show_progress(std::string_view task, int64_t done, int64_t total) {
  constexpr int64_t kBarWidth = 30;
  if (isatty(STDERR_FILENO) == 0) return;
  // The cursor is left at the start of the line, so that an error message replaces the bar.
  std::string line = "\x1b[K";
  if (done < total) {
    line += format_text("{} [{:<{}}] {}%\r", task, std::string(done * kBarWidth / total, '#'),
                        kBarWidth, done * 100 / total);
  }
  std::fwrite(line.data(), 1, line.size(), stderr);
}

}  // namespace pippin
