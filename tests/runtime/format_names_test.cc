// The names and numbers that files use may be added to, but never changed. golden/names.txt records
// them, a subject a line, as words in any order.
#include <gtest/gtest.h>

#include <fstream>
#include <map>
#include <set>
#include <sstream>

#include "base/format.h"
#include "ir/op_registry.h"
#include "runtime/program.h"

namespace pippin::test {
namespace {

using Subjects = std::map<std::string, std::set<std::string>>;

// An attribute's type, and the default that a file without it gets.
std::string describe(const bool* value) { return format_text("bool={}", *value); }
std::string describe(const std::integral auto* value) { return format_text("integer={}", *value); }
std::string describe(const float* value) { return format_text("real={:g}", *value); }
std::string describe(const std::string* text) { return "text=" + quote(*text); }
std::string describe(const Ints* values) { return "integers=" + to_string(*values); }
std::string describe(const Floats* values) { return format_text("reals=[{}]", join(*values, ",")); }
std::string describe(EnumRef choice) {
  return format_text("choice={}", choice.names[*choice.value]);
}
std::string describe(const Dim* size) { return "size=" + to_string(*size); }
std::string describe(const Shape* sizes) { return "sizes=" + to_string(*sizes); }
std::string describe(const Types* types) { return format_text("types=[{}]", join(*types, ",")); }
std::string describe(const Tensor*) { return "tensor"; }
std::string describe(const Region*) { return "graph"; }

void add_ops(Subjects& subjects) {
  for (const std::string_view name : op_names()) {
    const Op op(make_op(name).value().info());
    const int inputs = op.info().input_count;
    std::set<std::string>& words = subjects[std::string(op.info().name)];
    words.insert(inputs < 0 ? "(...)" : format_text("({})", inputs));
    for (const Field& field : op.fields()) {
      const auto describe_any = [](auto value) {
        if constexpr (std::is_pointer_v<decltype(value)>) {
          return describe(&std::as_const(*value));
        } else {
          return describe(value);
        }
      };
      words.insert(format_text("{}:{}", field.name, std::visit(describe_any, field.value)));
      const EnumRef* choice = std::get_if<EnumRef>(&field.value);
      for (const std::string_view option : choice ? choice->names : EnumNames()) {
        words.insert(format_text("{}.{}", field.name, option));
      }
    }
  }
}

template <NamedEnum E>
std::set<std::string> numbered_names() {
  std::set<std::string> words;
  for (const std::string_view name : enum_names(E{})) {
    words.insert(format_text("{}={}", name, words.size()));
  }
  return words;
}

// The kinds of size and of nesting have numbers but no names; the golden files use each.
Subjects current_subjects() {
  Subjects subjects = {{"Backend", numbered_names<Backend>()},
                       {"DType", numbered_names<DType>()},
                       {"Precision", numbered_names<Precision>()}};
  add_ops(subjects);
  return subjects;
}

Subjects recorded_subjects() {
  Subjects subjects;
  std::ifstream file(PIPPIN_GOLDEN_FOLDER "/names.txt");
  for (std::string line, subject, word; std::getline(file, line);) {
    std::istringstream words(line);
    for (words >> subject; words >> word;) subjects[subject].insert(word);
  }
  return subjects;
}

// What `all` has and `part` lacks, as lines of names.txt.
std::string difference(const Subjects& all, Subjects part) {
  std::string lines;
  for (auto [subject, words] : all) {
    for (const std::string& word : part[subject]) words.erase(word);
    if (!words.empty()) lines += format_text("{} {}\n", subject, join(words, " "));
  }
  return lines;
}

TEST(FormatNames, NoneIsChangedOrRemoved) {
  const std::string lost = difference(recorded_subjects(), current_subjects());
  EXPECT_TRUE(lost.empty()) << "files that exist rely on these:\n" << lost;
}

TEST(FormatNames, EachNewOneIsRecorded) {
  const std::string added = difference(current_subjects(), recorded_subjects());
  EXPECT_TRUE(added.empty()) << "append to tests/runtime/golden/names.txt:\n" << added;
}

}  // namespace
}  // namespace pippin::test
