// Lines such as "3 cat", "3: 'cat'," and "cat,3".
#include <algorithm>
#include <charconv>
#include <set>

#include "base/require.h"
#include "io/labels/forms.h"
#include "io/text.h"

namespace pippin::labels {
namespace {

constexpr int64_t kMaxNumber = 1'000'000;
constexpr size_t kMaxTitleLines = 5;

struct Layout {
  std::string_view separator;
  bool number_first;

  // Names have spaces and numbers of their own: "2 stars", "Boeing 747".
  bool is_weak() const { return separator == " "; }
};

constexpr Layout kLayouts[] = {
    {"\t", true},  {",", true},  {";", true},  {":", true},   {"|", true},
    {"=", true},   {". ", true}, {") ", true}, {" - ", true}, {" ", true},
    {"\t", false}, {",", false}, {";", false}, {": ", false}, {" ", false},
};

std::optional<Numbered> split(std::string_view line, const Layout& layout) {
  // A spreadsheet pads its rows with empty cells.
  const size_t first = line.find(layout.separator);
  while (line.ends_with(layout.separator) && first + layout.separator.size() + 1 < line.size()) {
    line.remove_suffix(layout.separator.size());
  }
  const size_t at =
      layout.number_first ? line.find(layout.separator) : line.rfind(layout.separator);
  if (at == std::string_view::npos) return std::nullopt;
  const std::string_view before = line.substr(0, at);
  const std::string_view after = line.substr(at + layout.separator.size());
  const std::optional<int64_t> number = as_number(unquoted(layout.number_first ? before : after));
  if (!number) return std::nullopt;
  return Numbered{*number, unquoted(layout.number_first ? after : before)};
}

struct Reading {
  std::vector<Numbered> classes;
  std::optional<size_t> stray;  // The first line without a number that is no title or comment.
  size_t line_count = 0;
};

Reading read_as(const Lines& lines, const Layout& layout) {
  Reading reading;
  for (size_t i = 0; i < lines.size(); ++i) {
    const std::string_view line = trimmed(lines[i]);
    if (line.find_first_not_of(",;") == std::string_view::npos || line.starts_with("# ")) continue;
    ++reading.line_count;
    if (std::optional<Numbered> entry = split(line, layout)) {
      reading.classes.push_back(*std::move(entry));
    } else if (!reading.stray &&
               (!reading.classes.empty() || reading.line_count > kMaxTitleLines)) {
      reading.stray = i;
    }
  }
  return reading;
}

// Whether the numbers count the classes, and are not part of names such as "16:9" or "90 degrees".
bool is_numbering(const Reading& reading, const Layout& layout) {
  const std::vector<Numbered>& classes = reading.classes;
  if (2 * classes.size() <= reading.line_count) return false;
  const auto [low, high] = std::ranges::minmax(classes, {}, &Numbered::number);
  const bool is_dense = high.number < 2 * std::ssize(classes) + 1;
  std::set<std::string_view> names;
  for (const Numbered& each : classes) names.insert(each.name);
  if (4 * names.size() <= 3 * classes.size()) return false;
  if (layout.is_weak()) return is_dense && low.number == 0;
  const auto starts_with_digit = [](std::string_view name) {
    return !name.empty() && as_number(name.substr(0, 1));
  };
  return (is_dense && low.number == 0) || !std::ranges::all_of(names, starts_with_digit);
}

// In "0,tench, Tinca tinca" the second comma is the name's; in "0,/m/1,cat" nothing says so.
void require_one_column(const std::vector<Numbered>& classes, const Layout& layout) {
  if (layout.separator.find_first_of(",;\t|") == std::string_view::npos || classes.size() < 2)
    return;
  const auto has_columns = [&](const Numbered& each) {
    const size_t at = each.name.find(layout.separator);
    return at != std::string_view::npos && each.name[at + 1] != ' ';
  };
  require(!std::ranges::all_of(classes, has_columns),
          "this table has several columns but no header that says which holds the names: {}\n"
          "  help: add a header row that calls one column 'index' and one 'name'",
          quote(classes[0].name));
}

// "2 stars" may be the second class, or a class of that name; in order, both come to the same.
void refuse_shuffled_from_one(const Reading& reading) {
  std::set<int64_t> numbers;
  for (const Numbered& each : reading.classes) numbers.insert(each.number);
  const bool counts_from_one = numbers.size() == reading.line_count && numbers.size() > 1 &&
                               *numbers.begin() == 1 && *numbers.rbegin() == std::ssize(numbers);
  require(!counts_from_one || std::ranges::is_sorted(reading.classes, {}, &Numbered::number),
          "the lines start with the numbers 1 to {} out of order, which may number the classes or "
          "be part of their names\n  help: put a comma after each number, or each name in quotes",
          numbers.size());
}

}  // namespace

std::optional<int64_t> as_number(std::string_view text) {
  text = trimmed(text);
  if (text.ends_with(".0")) text.remove_suffix(2);  // As pandas writes a column with a gap.
  int64_t number = 0;
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), number);
  if (error != std::errc() || end != text.data() + text.size() || number < 0) return std::nullopt;
  return number;
}

std::string unquoted(std::string_view text) {
  text = trimmed(text);
  const std::string_view bare = text.substr(0, text.size() - (text.ends_with(',') ? 1 : 0));
  const bool is_quoted =
      bare.size() > 2 && (bare[0] == '"' || bare[0] == '\'') && bare.back() == bare[0];
  if (!is_quoted) return std::string(text);
  std::string name;
  for (size_t i = 1; i + 1 < bare.size(); ++i) {
    // A quote within is doubled or follows a backslash. Any other means that this is not one
    // string.
    const bool is_escape = bare[i] == bare[0] || bare[i] == '\\';
    if (is_escape && i + 2 < bare.size() && bare[i + 1] == bare[0]) {
      ++i;
    } else if (bare[i] == bare[0]) {
      return std::string(text);
    }
    name += bare[i];
  }
  return name;
}

Names in_order(const std::vector<Numbered>& classes) {
  Names names;
  std::set<int64_t> seen;
  for (const auto& [number, name] : classes) {
    require(number < kMaxNumber,
            "{} has the number {}, which is too large for a class\n"
            "  help: number the classes from 0, in the order of the model's scores",
            quote(name), number);
    if (number >= std::ssize(names)) names.resize(number + 1);
    if (!seen.insert(number).second) {
      fail("class {} is both {} and {}\n  help: give each class one name", number,
           quote(names[number]), quote(name));
    }
    names[number] = name;
  }
  return names;
}

std::optional<Names> read_numbered_lines(const Lines& lines) {
  for (const Layout& layout : kLayouts) {
    const Reading reading = read_as(lines, layout);
    if (!is_numbering(reading, layout)) {
      if (layout.is_weak() && layout.number_first) refuse_shuffled_from_one(reading);
      continue;
    }
    if (reading.stray) {
      fail("line {} has no class number, though most lines do: {}\n  help: number it, or remove it",
           *reading.stray + 1, quote(lines[*reading.stray]));
    }
    require_one_column(reading.classes, layout);
    return in_order(reading.classes);
  }
  return std::nullopt;
}

}  // namespace pippin::labels
