#include "io/model_links.h"

#include <algorithm>

namespace pippin {
namespace fs = std::filesystem;
namespace {

constexpr size_t kMaxLinks = 40;  // Linux's own limit, which also ends a cycle.

// A snapshot's files link into CACHE/REPOSITORY/blobs, and the large ones on from there to
// CACHE/blobs/XX, a store that all repositories share and that has a marker.
bool is_shared_blob_of(const std::vector<fs::path>& route, const fs::path& repository_blobs) {
  if (route.size() < 2 || route[route.size() - 2] != repository_blobs) return false;
  const fs::path store = repository_blobs.parent_path().parent_path() / "blobs";
  std::error_code ignored;
  return route.back().parent_path() == store &&
         fs::exists(store / ".huggingface-shared-blobs", ignored);
}

}  // namespace

std::vector<fs::path> folders_of(fs::path file) {
  std::vector<fs::path> folders;
  std::error_code error;
  while (!error && folders.size() < kMaxLinks) {
    const fs::path folder = fs::canonical(fs::absolute(file, error).parent_path(), error);
    if (error) break;
    folders.push_back(folder);
    file = folder / fs::read_symlink(file, error);
  }
  return folders;
}

bool lies_within(const fs::path& file, const fs::path& folder) {
  std::error_code ignored;
  const fs::path inner = fs::canonical(file, ignored);
  const fs::path outer = fs::canonical(folder, ignored);
  return !outer.empty() &&
         std::mismatch(outer.begin(), outer.end(), inner.begin(), inner.end()).first == outer.end();
}

bool lies_with_model(const fs::path& file, const fs::path& model) {
  // A link to nothing could name any folder as the model's.
  if (std::error_code ignored; !fs::is_regular_file(model, ignored)) return false;
  const std::vector<fs::path> route = folders_of(file);
  return std::ranges::any_of(folders_of(model), [&](const fs::path& folder) {
    return lies_within(file, folder) || is_shared_blob_of(route, folder);
  });
}

}  // namespace pippin
