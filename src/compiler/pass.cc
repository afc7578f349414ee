#include "compiler/pass.h"

#include <fcntl.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <charconv>
#include <cstdlib>
#include <cstring>
#include <filesystem>

#include "base/output_file.h"
#include "base/own_fault.h"
#include "base/quote_path.h"
#include "base/require.h"
#include "ir/text.h"
#include "ir/verify_part.h"
#include "mil/names.h"
#include "runtime/stages.h"

namespace pippin {
namespace {

constexpr size_t kLongestPartName = 32;
constexpr size_t kLongestSubject = 160;  // Regions nest, and a file's name has at most 255 bytes.

bool checks_passes() {
  static const bool kIsOn = [] {
    const char* setting = std::getenv("PIPPIN_CHECK_PASSES");
    return setting && std::string_view(setting) == "1";
  }();
  return kIsOn;
}

std::string dumped_text(const Graph& graph) {
  return to_text(graph, {.sources = true, .types = true, .max_elements = 8});
}

}  // namespace

// Numbered files, which go on from those already in the folder. None is ever replaced.
class PassRunner::Dump {
 public:
  explicit Dump(const std::string& folder) : folder_(folder) {
    namespace fs = std::filesystem;
    try {
      fs::create_directories(folder_);
      for (const fs::directory_entry& entry : fs::directory_iterator(folder_)) {
        if (entry.path().extension() != ".ir") continue;
        const std::string name = entry.path().filename();
        int number = 0;
        std::from_chars(name.data(), name.data() + name.size(), number);
        last_ = std::max<int64_t>(last_, number);
      }
    } catch (const fs::filesystem_error& error) {
      fail(
          "cannot dump passes into {}: {}\n  help: give ⟦dump_passes⟧ a folder that you can write "
          "to",
          quote_path(folder), error.code().message());
    }
  }

  void add(std::string_view subject, std::string_view pass, std::string_view text) {
    while (true) {
      const std::string path = folder_ / format_text("{:04}-{}-{}.ir", ++last_, subject, pass);
      // The name is claimed first, since another compile may be using the folder.
      const int file = open(path.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0666);
      if (file >= 0) {
        close(file);
        return write_file(path, text);
      }
      const int error = errno;
      require(error == EEXIST, "cannot write {}: {}", quote_path(path), std::strerror(error));
    }
  }

 private:
  std::filesystem::path folder_;
  int64_t last_ = 0;
};

PassRunner::PassRunner(const std::string& folder, std::string form)
    : dump_(folder.empty() ? nullptr : std::make_shared<Dump>(folder)), subject_(std::move(form)) {}

PassRunner PassRunner::for_part(std::string_view name, const Graph& part) const {
  PassRunner inner = *this;
  if (subject_.size() < kLongestSubject)
    inner.subject_ += "-" + mil::legal_name(name).substr(0, kLongestPartName);
  if (checks_passes()) inner.outer_symbols_ = mentioned_symbols(part);
  return inner;
}

bool PassRunner::run(const Pass& pass, Graph& graph) const {
  const std::string before = dump_ ? dumped_text(graph) : "";
  if (!pass.run(graph)) return false;
  if (dump_) {
    if (const std::string after = dumped_text(graph); after != before)
      dump_->add(subject_, pass.name, after);
  }
  check(pass.name, graph);
  return true;
}

void PassRunner::show(std::string_view name, const Graph& graph,
                      const std::function<std::string()>& remarks) const {
  if (dump_) dump_->add(subject_, name, dumped_text(graph) + (remarks ? remarks() : ""));
  check(name, graph);
}

void PassRunner::check(std::string_view name, const Graph& graph) const {
  if (!checks_passes()) return;
  as_own_fault([&] { return format_text("the graph is malformed after pass {}", quote(name)); },
               [&] { verify_part(graph, outer_symbols_); });
}

}  // namespace pippin
