#include "present/presenter.h"

#include <optional>

namespace pippin {
namespace {

constexpr std::string_view kOpen = "⟦", kClose = "⟧";

struct Mention {
  std::string_view option;
  std::optional<std::string_view> value;
  std::string_view rest;  // The text after it.
};

std::optional<Mention> leading_mention(std::string_view text) {
  const size_t close = text.find(kClose);
  if (!text.starts_with(kOpen) || close == std::string_view::npos) return std::nullopt;
  const std::string_view inside = text.substr(kOpen.size(), close - kOpen.size());
  const size_t equals = inside.find('=');
  Mention mention{.option = inside.substr(0, equals), .rest = text.substr(close + kClose.size())};
  if (equals != std::string_view::npos) mention.value = inside.substr(equals + 1);
  return mention;
}

}  // namespace

std::string Presenter::word(std::string_view text) const {
  std::string worded;
  for (size_t open; (open = text.find(kOpen)) != std::string_view::npos;) {
    std::optional<Mention> mention = leading_mention(text.substr(open));
    if (!mention) break;
    worded += text.substr(0, open);

    // Mentions of one option in a row are spelled together, as Python has them in one keyword.
    const std::string_view option = mention->option;
    std::vector<std::string> values;
    while (mention && mention->option == option) {
      if (mention->value) values.emplace_back(*mention->value);
      text = mention->rest;
      mention = text.starts_with(' ') ? leading_mention(text.substr(1)) : std::nullopt;
    }
    worded += spelling_(option, values);
  }
  return worded += text;
}

Diagnostic Presenter::word(Diagnostic diagnostic) const {
  for (std::string* text : {&diagnostic.place.context, &diagnostic.cause, &diagnostic.fix})
    *text = word(*text);
  return diagnostic;
}

JsonValue Presenter::json(const Notes& notes) const {
  JsonValue list = JsonValue::array();
  for (const Diagnostic& note : notes) list.push(text(note));
  return list;
}

}  // namespace pippin
