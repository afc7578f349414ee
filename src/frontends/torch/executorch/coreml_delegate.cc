#include "frontends/torch/executorch/coreml_delegate.h"

#include <cctype>

#include "base/require.h"
#include "frontends/torch/import.h"
#include "io/json.h"

namespace pippin::torch {
namespace {

// The files' contents come first, and then an index in JSON with its bytes reversed.
class FlattenedFolder {
 public:
  explicit FlattenedFolder(const Bytes& payload) : payload_(payload) {
    const size_t end = payload.view().rfind("}]");
    require(end != std::string_view::npos, "the Core ML delegate has no index of its files");
    const std::string_view reversed = payload.view().substr(end);
    nodes_ = Json::parse(std::string(reversed.rbegin(), reversed.rend()))["nodes"].items();
    visited_.resize(nodes_.size());
    visit(std::ssize(nodes_) - 1, "", 0);
  }

  mil::Files take_files() { return std::move(files_); }

 private:
  void visit(int64_t index, const std::string& path, int depth) {
    constexpr int kMaxDepth = 32;
    require(0 <= index && index < std::ssize(nodes_) && !visited_[index] && depth <= kMaxDepth,
            "the Core ML delegate's files do not form a tree");
    visited_[index] = true;
    const Json& node = nodes_[index];
    if (node["kind"].integer() == 0) {
      const Json region = node["dataRegion"];
      files_.emplace(path, payload_.slice(region["offset"].integer(), region["size"].integer()));
      return;
    }
    for (const auto& [name, child] : node["children"].fields()) {
      require(!name.empty() && name != "." && name != ".." && name == printable(name) &&
                  name.find('/') == std::string::npos,
              "the Core ML delegate has a file named {}", quote(name));
      visit(child.integer(), path.empty() ? name : format_text("{}/{}", path, name), depth + 1);
    }
  }

  Bytes payload_;
  std::vector<Json> nodes_;
  std::vector<bool> visited_;
  mil::Files files_;
};

}  // namespace

CoreMlDelegate read_coreml_delegate(const Bytes& payload, const ExecutorchProgram& program) {
  CoreMlDelegate delegate;
  Bytes folder = payload;
  if (constexpr std::string_view kReference = "CMJR"; payload.view().starts_with(kReference)) {
    const Json reference = Json::parse(payload.view().substr(kReference.size()));
    const auto shared = program.named_data.find(reference["key"].text());
    require(shared != program.named_data.end(), "the program lacks the Core ML package {}",
            quote(reference["key"].text()));
    folder = shared->second;
    delegate.function = reference["functionName"].text();
  }
  delegate.files = FlattenedFolder(folder).take_files();

  const auto file = delegate.files.find("metadata.json");
  require(file != delegate.files.end(), "the Core ML delegate has no metadata.json");
  Json names = Json::parse(file->second.view());
  if (!delegate.function.empty()) names = names["methods"][delegate.function];
  delegate.input_names = names.texts_or_empty("inputNames");
  delegate.output_names = names.texts_or_empty("outputNames");
  return delegate;
}

std::vector<EmbeddedPackage> embedded_packages(const Bytes& executorch_file) {
  const ExecutorchProgram program = read_executorch(executorch_file);
  std::vector<EmbeddedPackage> packages;
  for (const Method& method : program.methods) {
    constexpr size_t kMaxLength = 100;
    std::string stem = method.name.substr(0, kMaxLength);
    for (char& letter : stem) {
      if (std::isalnum(static_cast<unsigned char>(letter)) == 0) letter = '_';
    }
    for (const DelegateBlob& blob : method.delegates) {
      if (blob.backend != kCoreMlBackend) continue;
      packages.push_back({format_text("{}_{}", stem, packages.size()),
                          read_coreml_delegate(blob.payload, program).files});
    }
  }
  return packages;
}

}  // namespace pippin::torch
