// CSV and its relatives.
#include <algorithm>
#include <cctype>
#include <span>

#include "base/require.h"
#include "io/labels/forms.h"
#include "io/text.h"

namespace pippin::labels {
namespace {

constexpr size_t kMaxTitleRows = 5;
constexpr size_t kMaxColumns = 256;

// The likeliest first, in lower case and without punctuation. pandas leaves its index unnamed.
constexpr std::string_view kNumberHeadings[] = {
    "index", "idx",   "classindex", "classidx", "labelindex", "classid", "labelid", "categoryid",
    "id",    "class", "label",      "number",   "no",         "target",  ""};
constexpr std::string_view kNameHeadings[] = {
    "displayname", "classname", "labelname", "categoryname", "name",       "names",
    "label",       "labels",    "class",     "category",     "description"};

struct Row {
  size_t line;
  std::vector<std::string> cells;
};

std::vector<std::string> split_cells(std::string_view line, char separator) {
  std::vector<std::string> cells;
  for (size_t start = 0; start <= line.size();) {
    size_t end = start;
    const bool has_quotes = trimmed(line.substr(start)).starts_with('"');
    for (bool is_quoted = false; end < line.size() && (is_quoted || line[end] != separator);
         ++end) {
      is_quoted ^= has_quotes && line[end] == '"';
    }
    const std::string_view cell = trimmed(line.substr(start, end - start));
    cells.push_back(cell == "\"\"" ? "" : unquoted(cell));
    start = end + 1;
  }
  while (!cells.empty() && cells.back().empty()) cells.pop_back();
  return cells;
}

std::vector<Row> split_rows(const Lines& lines, char separator) {
  std::vector<Row> rows;
  for (size_t i = 0; i < lines.size(); ++i) {
    Row row{.line = i + 1, .cells = split_cells(lines[i], separator)};
    if (!row.cells.empty() && !lines[i].starts_with("# ")) rows.push_back(std::move(row));
  }
  return rows;
}

// The columns that have one of these headings, the likeliest first.
std::vector<size_t> columns_headed(const Row& header, std::span<const std::string_view> headings) {
  std::vector<std::string> keys;
  for (const std::string& cell : header.cells) {
    std::string& key = keys.emplace_back();
    for (const unsigned char c : cell) {
      if (c >= 0x80 || std::isalnum(c)) key += static_cast<char>(std::tolower(c));
    }
  }
  std::vector<size_t> columns;
  for (const std::string_view heading : headings) {
    const auto found = std::ranges::find(keys, heading);
    if (found != keys.end()) columns.push_back(found - keys.begin());
  }
  return columns;
}

std::string cell_of(const Row& row, size_t column) {
  return column < row.cells.size() ? row.cells[column] : "";
}

bool holds_numbers(std::span<const Row> rows, size_t column) {
  const auto is_number = [&](const Row& row) {
    return as_number(cell_of(row, column)).has_value();
  };
  return 2 * std::ranges::count_if(rows, is_number) > std::ssize(rows);
}

// A plain list may have a name such as "label, tag", but not with columns in most lines under it.
bool is_header(const Row& row, std::span<const Row> body) {
  const auto is_wide = [](const Row& each) { return each.cells.size() > 1; };
  const auto is_number = [](const std::string& cell) { return as_number(cell).has_value(); };
  return is_wide(row) && std::ranges::none_of(row.cells, is_number) &&
         2 * std::ranges::count_if(body, is_wide) > std::ssize(body) &&
         !columns_headed(row, kNameHeadings).empty();
}

Names read_columns(const Row& header, std::span<const Row> body) {
  require(header.cells.size() <= kMaxColumns,
          "this table has {} columns, and the limit is {}\n  help: keep the numbers and the names",
          header.cells.size(), kMaxColumns);
  std::vector<size_t> numbers = columns_headed(header, kNumberHeadings);
  std::erase_if(numbers, [&](size_t column) { return !holds_numbers(body, column); });
  std::vector<size_t> names = columns_headed(header, kNameHeadings);
  if (!numbers.empty()) std::erase(names, numbers[0]);
  if (names.empty() && header.cells.size() == 2) names = {1 - numbers[0]};
  require(!names.empty(),
          "no column of this table is clearly the names: its header has {}\n"
          "  help: call that column 'name'",
          quote(join(header.cells)));
  // Without a known heading, a column of numbers might give the order or count something else.
  for (size_t column = 0; numbers.empty() && column < header.cells.size(); ++column) {
    if (column == names[0] || !holds_numbers(body, column)) continue;
    fail(
        "the column {} may or may not number the classes\n"
        "  help: call it 'index' if it does, and otherwise remove it",
        quote(header.cells[column]));
  }

  std::vector<Numbered> classes;
  for (const Row& row : body) {
    if (row.cells.size() > header.cells.size()) {
      fail(
          "line {} has {} columns, but the header has {}\n"
          "  help: put a name that holds the separator in double quotes",
          row.line, row.cells.size(), header.cells.size());
    }
    const std::optional<int64_t> number =
        numbers.empty() ? std::ssize(classes) : as_number(cell_of(row, numbers[0]));
    if (!number) {
      fail("line {} has {} for its class number\n  help: number it, or remove it", row.line,
           quote(cell_of(row, numbers[0])));
    }
    classes.push_back({*number, cell_of(row, names[0])});
  }
  return in_order(classes);
}

}  // namespace

std::optional<Names> read_table(const Lines& lines) {
  for (const char separator : {'\t', ',', ';', '|'}) {
    const std::vector<Row> rows = split_rows(lines, separator);
    if (rows.size() == 1 && rows[0].cells.size() > 1 && !as_number(rows[0].cells[0])) {
      return rows[0].cells;
    }
    for (size_t i = 0; i < std::min(rows.size(), kMaxTitleRows + 1); ++i) {
      const std::span<const Row> body = std::span(rows).subspan(i + 1);
      if (is_header(rows[i], body)) return read_columns(rows[i], body);
    }
  }
  return std::nullopt;
}

}  // namespace pippin::labels
