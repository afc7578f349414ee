// Which files a model may read when it, or they, are reached through symbolic links.
#pragma once

#include <filesystem>
#include <vector>

namespace pippin {

// The real folder of `file`, and then that of each link that it leads through.
std::vector<std::filesystem::path> folders_of(std::filesystem::path file);

// Whether `file` is really inside `folder`, once all links are followed.
bool lies_within(const std::filesystem::path& file, const std::filesystem::path& folder);

// Whether `file` is really inside one of the model's folders, or is stored with the model in
// Hugging Face's cache.
bool lies_with_model(const std::filesystem::path& file, const std::filesystem::path& model);

}  // namespace pippin
