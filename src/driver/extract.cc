#include "driver/extract.h"

#include <filesystem>

#include "base/output_file.h"
#include "base/quote_path.h"
#include "base/require.h"
#include "driver/load.h"
#include "frontends/torch/import.h"

namespace pippin {
namespace {

namespace fs = std::filesystem;

void make_folder(const fs::path& path) {
  std::error_code error;
  fs::create_directories(path, error);
  require(!error, "cannot make the folder {}: {}", quote_path(path.string()), error.message());
}

// The rest of a delegate's files are ExecuTorch's own.
std::string write_model(const torch::EmbeddedPackage& package, const std::string& folder) {
  const bool is_compiled = package.files.contains("model.mlmodelc/coremldata.bin");
  const std::string ending = is_compiled ? ".mlmodelc" : ".mlpackage";
  const std::string prefix = format_text("model{}/", ending);
  std::string path = fs::path(folder) / (package.name + ending);
  require(!fs::exists(path) || mil::is_coreml_model(path),
          "cannot write {}: something that is not a Core ML model is already there\n"
          "  help: remove it, or choose another folder",
          quote(path));
  StagedOutput output(path);
  bool is_empty = true;
  for (const auto& [name, contents] : package.files) {
    if (!name.starts_with(prefix)) continue;
    const fs::path file = fs::path(output.path()) / name.substr(prefix.size());
    make_folder(file.parent_path());
    write_file(file, contents.view());
    is_empty = false;
  }
  require(!is_empty, "the delegate {} holds no Core ML model", quote(package.name));
  output.commit();
  return path;
}

}  // namespace

std::vector<std::string> extract_packages(const std::string& program, const std::string& folder) {
  const std::vector<torch::EmbeddedPackage> packages = about_file(program, [&] {
    auto found = torch::embedded_packages(Bytes::map_file(program));
    require(!found.empty(),
            "this program has no Core ML delegate\n"
            "  help: `pippin compile` with -o model.mlpackage converts it to Core ML");
    return found;
  });
  make_folder(folder);
  std::vector<std::string> paths;
  paths.reserve(packages.size());
  for (const auto& package : packages) paths.push_back(write_model(package, folder));
  return paths;
}

}  // namespace pippin
