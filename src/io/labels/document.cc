// JSON and YAML. A Python list or dict of strings is YAML too, but for its escapes.
#include <yaml-cpp/yaml.h>

#include <algorithm>
#include <nlohmann/json.hpp>
#include <span>

#include "base/require.h"
#include "io/labels/forms.h"
#include "io/text.h"

namespace pippin::labels {
namespace {

using Json = nlohmann::json;

constexpr int kMaxDepth = 32;
constexpr size_t npos = std::string_view::npos;
constexpr std::string_view kSpaces = " \t\r\n";
constexpr std::string_view kWriteAList =
    "\n  help: write a list of names in the order of the scores";

// Where a configuration keeps its classes, and where a class's record keeps its name and number.
// The likeliest come first.
constexpr std::string_view kClassesKeys[] = {"id2label", "names",   "label_names", "class_names",
                                             "labels",   "classes", "categories",  "label2id"};
constexpr std::string_view kNameKeys[] = {"display_name", "name", "class_name", "label"};
constexpr std::string_view kNumberKeys[] = {"index", "class_id", "id"};

const Json* member(const Json& value, std::span<const std::string_view> keys) {
  for (const std::string_view key : keys) {
    const auto found = value.find(std::string(key));
    if (found != value.end() && !found->is_null()) return &*found;
  }
  return nullptr;
}

std::optional<std::string> text_of(const Json& value) {
  if (value.is_structured()) return std::nullopt;
  return value.is_string() ? value.get<std::string>() : value.is_null() ? "" : value.dump();
}

std::optional<int64_t> number_of(const Json& value) {
  return as_number(text_of(value).value_or(""));
}

bool is_synset(const Json& value) {
  const std::string text = text_of(value).value_or("");
  return text.size() == 9 && text[0] == 'n' && as_number(text.substr(1));
}

std::string name_of(const Json& entry, std::string_view key) {
  const Json* name = &entry;
  if (entry.is_object()) name = member(entry, kNameKeys);
  // Keras pairs each name with its WordNet identifier.
  if (entry.is_array() && entry.size() == 2 && is_synset(entry[0])) name = &entry[1];
  if (entry.is_array() && entry.size() == 1) name = &entry[0];
  if (!name || name->is_structured()) {
    fail("entry {} is a list or a record in which nothing is clearly the name{}", quote(key),
         kWriteAList);
  }
  return *text_of(*name);
}

Names read_list(const Json& list) {
  std::vector<Numbered> classes;
  for (const Json& entry : list) {
    const std::string position = std::to_string(classes.size());
    const Json* stated = member(entry, kNumberKeys);
    const std::optional<int64_t> number = stated ? number_of(*stated) : std::nullopt;
    classes.push_back({number.value_or(std::ssize(classes)), name_of(entry, position)});
  }
  return in_order(classes);
}

Names read_map(const Json& map, bool is_by_name) {
  // With numbers on both sides, as for digits, JSON's types tell which side is the name.
  is_by_name |= std::ranges::all_of(map, &Json::is_number_integer);
  bool is_by_number = !is_by_name;
  for (const auto& entry : map.items()) is_by_number &= as_number(entry.key()).has_value();

  std::vector<Numbered> classes;
  for (const auto& entry : map.items()) {
    const std::string& key = entry.key();
    const std::optional<int64_t> number = is_by_number ? as_number(key) : number_of(entry.value());
    if (!number) {
      fail(
          "it has no 'id2label', 'names' or 'labels', and its entry {} does not pair a class "
          "number with a name{}",
          quote(key), kWriteAList);
    }
    classes.push_back({*number, is_by_number ? name_of(entry.value(), key) : key});
  }
  return in_order(classes);
}

Names read_classes(const Json& document) {
  const Json* classes = &document;
  bool is_by_name = false;
  for (const std::string_view& key : kClassesKeys) {
    const Json* found = member(document, {&key, 1});
    if (!found || !found->is_structured()) continue;
    classes = found;
    is_by_name = key == "label2id";
    break;
  }
  require(classes->is_structured(), "it holds no list of classes{}", kWriteAList);
  return classes->is_array() ? read_list(*classes) : read_map(*classes, is_by_name);
}

// An alias repeats what it names, so a small file could otherwise stand for any amount.
class YamlConverter {
 public:
  explicit YamlConverter(size_t file_size) : bytes_left_(16 * file_size) {}

  Json convert(const YAML::Node& node, int depth = 0) {
    const size_t cost = 1 + (node.IsScalar() ? node.Scalar().size() : 0);
    require(depth <= kMaxDepth && cost <= bytes_left_, "it nests or repeats itself too much{}",
            kWriteAList);
    bytes_left_ -= cost;
    if (node.IsScalar()) return node.Scalar();
    if (node.IsNull()) return nullptr;
    Json result = node.IsMap() ? Json::object() : Json::array();
    for (const auto& entry : node) {
      if (node.IsSequence()) {
        result.push_back(convert(entry, depth + 1));
        continue;
      }
      const std::string key = text_of(convert(entry.first, depth + 1)).value_or("");
      require(!result.contains(key), "line {} repeats the key {}\n  help: remove one of the two",
              entry.first.Mark().line + 1, quote(key));
      result[key] = convert(entry.second, depth + 1);
    }
    return result;
  }

 private:
  size_t bytes_left_;
};

Json parse_yaml(const Lines& lines, std::string_view form) {
  const std::string text = join(lines, "\n");
  try {
    return YamlConverter(text.size() + 1).convert(YAML::Load(text));
  } catch (const YAML::Exception& error) {
    fail("line {} is not valid {}: {}\n  help: mend it, or write one name a line",
         error.mark.line + 1, form, printable(error.msg));
  }
}

// The text from its first bracket, if it is a list, a tuple or a dict, perhaps after `NAME =` and
// comments. A vocabulary's "[PAD]" and an alphabet's "{" are none.
std::optional<std::string_view> find_literal(std::string_view text) {
  const auto skip = [&](size_t count) { text.remove_prefix(std::min(count, text.size())); };
  const auto skip_comments = [&] {
    for (skip(text.find_first_not_of(kSpaces)); text.starts_with("# ") || text.starts_with("// ");
         skip(text.find_first_not_of(kSpaces))) {
      skip(text.find_first_of("\r\n"));
    }
  };
  skip_comments();
  if (const size_t mark = text.find_first_of("=[{(\r\n"); mark != npos && text[mark] == '=') {
    skip(text.find_first_not_of(" \t", mark + 1));
  }
  if (text.find_first_of("[{(") != 0) return std::nullopt;
  const std::string_view literal = text.substr(0, text.find_last_not_of(" \t\r\n;") + 1);
  skip(1);
  skip_comments();
  const std::string_view first = text.substr(0, text.find_first_of("\r\n"));
  const bool has_string = first.size() > 1 && first.find_first_of("\"'") == 0;
  const bool has_entries = literal[0] != '(' && first.find_first_of(",:") != npos &&
                           (literal[0] == '{' || literal.ends_with(']'));
  const bool has_records = literal[0] == '[' && first.find_first_of("[{") == 0 &&
                           literal.size() > 4 && literal.ends_with(']');
  const bool is_empty = literal == "[]" || literal == "{}";
  if (has_string || has_entries || has_records || is_empty) return literal;
  return std::nullopt;
}

Json parse_literal(std::string_view text, std::string_view literal) {
  Json json = Json::parse(literal, nullptr, /*allow_exceptions=*/false, /*ignore_comments=*/true);
  if (!json.is_discarded()) return json;
  std::string source(literal);
  if (source[0] == '(' && source.back() == ')') {
    source[0] = '[';
    source.back() = ']';
  }
  // Blank lines stand for what came before, so that an error gives the file's own line.
  source.insert(0, std::count(text.data(), literal.data(), '\n'), '\n');
  const Lines lines = text_lines(source);
  for (size_t i = 0; i < lines.size(); ++i) {
    const std::string& line = lines[i];
    if (line.find('\\') == npos || line.find('\'') > line.rfind('\\')) continue;
    fail("line {} has a Python escape, which is not read\n  help: save the labels with json.dump",
         i + 1);
  }
  return parse_yaml(lines, "as JSON or as a Python list or dict");
}

bool is_yaml(const Lines& lines) {
  size_t entries = 0, items = 0;
  for (const std::string& line : lines) {
    if (trimmed(line).empty() || line.starts_with('#') || line == "---") continue;
    const size_t colon = line.find(':');
    const std::string key = unquoted(std::string_view(line).substr(0, colon));
    const bool has_classes = std::ranges::count(kClassesKeys, key) > 0;
    if (colon != npos && has_classes && !as_number(line.substr(colon + 1))) return true;
    ++entries;
    items += trimmed(line).starts_with("- ") ? 1 : 0;
  }
  return items > 0 && items == entries;
}

}  // namespace

std::optional<Names> read_document(std::string_view text, const Lines& lines) {
  if (const auto literal = find_literal(text)) return read_classes(parse_literal(text, *literal));
  if (is_yaml(lines)) return read_classes(parse_yaml(lines, "YAML"));
  for (const std::string& line : lines) {
    require(trimmed(line) != "item {", "this is a TensorFlow label map (.pbtxt){}", kWriteAList);
  }
  require(!text.starts_with("<?xml"), "this is an XML file{}", kWriteAList);
  return std::nullopt;
}

}  // namespace pippin::labels
