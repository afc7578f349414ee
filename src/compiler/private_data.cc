#include "compiler/private_data.h"

#include <algorithm>
#include <cctype>
#include <unordered_map>

#include "ir/copy.h"
#include "ir/ops/core.h"
#include "ir/rewrite.h"

namespace pippin {
namespace {

constexpr std::string_view kSeparators = "/\\";
constexpr std::string_view kEnds = " \t\r\n\"'`<>|,;()[]{}";
constexpr std::string_view kFileScheme = "file://";

// Where systems, clusters and notebook services keep people's files.
constexpr std::string_view kRoots[] = {
    "Applications", "Library", "Users",   "Volumes",   "app",       "content", "data",
    "gpfs",         "home",    "kaggle",  "lustre",    "media",     "mnt",     "net",
    "nfs",          "opt",     "private", "root",      "scratch",   "srv",     "tmp",
    "usr",          "var",     "work",    "workspace", "workspaces"};

bool is_separator(char c) { return kSeparators.find(c) != kSeparators.npos; }
bool is_letter(unsigned char c) { return std::isalpha(c) != 0; }

std::string_view first_word(std::string_view text) {
  return text.substr(0, text.find_first_of(kEnds));
}

std::vector<std::string_view> parts_of(std::string_view path) {
  std::vector<std::string_view> parts;
  while (!path.empty()) {
    const size_t end = std::min(path.find_first_of(kSeparators), path.size());
    if (end > 0) parts.push_back(path.substr(0, end));
    path.remove_prefix(std::min(end + 1, path.size()));
  }
  return parts;
}

bool has_extension(std::string_view name) {
  const size_t dot = name.rfind('.');
  const std::string_view ending = dot == name.npos ? "" : name.substr(dot + 1);
  return !ending.empty() && ending.size() <= 11 &&
         std::islower(static_cast<unsigned char>(ending[0])) != 0;
}

// Whether `text` starts as an absolute path does, on any system.
bool starts_path(std::string_view text) {
  if (text.size() < 3) return false;
  if (text.starts_with("~/") || text.starts_with(kFileScheme)) return true;
  if (is_letter(text[0]) && text[1] == ':')
    return is_separator(text[2]) && !text.substr(2).starts_with("//");
  return text.starts_with("\\\\") || (text[0] == '/' && text[1] != '/');
}

// A folder's name may hold spaces, so a path goes on while one of the next few words has a slash.
std::string_view whole_path(std::string_view text) {
  constexpr int kMostWords = 3;
  size_t length = first_word(text).size();
  size_t end = length;
  for (int words = 0; words < kMostWords && text.substr(end).starts_with(' '); ++words) {
    if (has_extension(parts_of(text.substr(0, length)).back())) break;
    const std::string_view word = first_word(text.substr(end + 1));
    if (word.empty() || starts_path(word) || word.find("://") != word.npos) break;
    end += 1 + word.size();
    if (word.find_first_of(kSeparators) == word.npos) continue;
    length = end;
    words = -1;
  }
  return text.substr(0, length);
}

// The length of the path that `text` starts with, or 0.
size_t path_length(std::string_view text, bool takes_any_root) {
  constexpr size_t kLongestPath = 4096;
  if (!starts_path(text)) return 0;
  text = text.substr(0, kLongestPath);
  const std::vector<std::string_view> parts = parts_of(first_word(text));
  if (parts.size() < 2) return 0;
  if (text[0] == '\\' && !std::ranges::all_of(parts[0], [](unsigned char c) {
        return std::isalnum(c) != 0 || c == '-' || c == '.';
      })) {
    return 0;  // Escapes, as in a regular expression, and not a server.
  }
  const bool is_certain = text[0] == '\\' ? parts.size() > 2 && parts[0].size() > 2
                                          : text[0] != '/' || takes_any_root ||
                                                std::ranges::count(kRoots, parts[0]) > 0;
  return is_certain || has_extension(parts.back()) ? whole_path(text).size() : 0;
}

std::string_view last_part(std::string_view path) {
  const std::vector<std::string_view> parts = parts_of(path);
  const std::string_view parent = parts[parts.size() - 2];
  return parent == "home" || parent == "Users" ? "~" : parts.back();
}

std::string cut_paths(std::string_view text, bool takes_any_root) {
  std::string result;
  for (size_t at = 0; at < text.size();) {
    const bool starts_word = at == 0 || kEnds.find(text[at - 1]) != kEnds.npos ||
                             text[at - 1] == '=' || text[at - 1] == ':' || text[at - 1] == '@';
    const size_t length = starts_word ? path_length(text.substr(at), takes_any_root) : 0;
    result += length > 0 ? last_part(text.substr(at, length)) : text.substr(at, 1);
    at += std::max<size_t>(length, 1);
  }
  return result;
}

bool cut_paths(Graph& graph) {
  const bool in_regions = rewrite_regions(graph, [](Graph& region) { return cut_paths(region); });
  std::unordered_map<const Source*, SourceRef> sources;
  bool has_paths = false;
  for (const Node node : graph.nodes()) {
    const Assert* assertion = node.as<Assert>();
    has_paths |= assertion && without_paths(assertion->message) != assertion->message;
    const auto [entry, is_new] = sources.try_emplace(node.source_ref().get(), node.source_ref());
    if (!is_new) continue;
    // Exporters name layers "/data/Conv", so a name counts only if it is that of a file.
    Source source = node.source();
    const bool names_file = source.name.find(".py") != source.name.npos;
    if (names_file) source.name = without_paths(source.name);
    source.location = cut_paths(source.location, /*takes_any_root=*/true);
    if (source.name == node.source().name && source.location == node.source().location) continue;
    entry->second = std::make_shared<const Source>(std::move(source));
    has_paths = true;
  }
  if (!has_paths) return in_regions;
  graph = copy_graph(graph, [&](Node node, Values inputs, Builder& b) {
    const Assert* assertion = node.as<Assert>();
    b.set_source(sources.at(node.source_ref().get()));
    return b.add_results(assertion ? Op(Assert{without_paths(assertion->message)}) : node.op(),
                         std::move(inputs));
  });
  return true;
}

}  // namespace

std::string without_paths(std::string_view text) {
  return cut_paths(text, /*takes_any_root=*/false);
}

void remove_private_data(Model& model) {
  std::map<std::string, std::string> metadata;
  for (const auto& [key, text] : model.metadata) {
    // The exporter's own remarks are prose, in which nothing else looks like a path. A class may.
    const bool is_remark = key.starts_with("onnx.") || key == "pippin.description";
    const bool is_data = key.starts_with("pippin.") && !is_remark;
    metadata[is_data ? key : without_paths(key)] = is_data ? text : cut_paths(text, is_remark);
  }
  model.metadata = std::move(metadata);
  for (Function& function : model.functions) {
    function.test_cases.clear();
    cut_paths(function.graph);
  }
}

}  // namespace pippin
