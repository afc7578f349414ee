#include "base/error.h"

#include "base/diagnostic.h"
#include "base/require.h"

namespace pippin {
namespace {

Diagnostic bad_input(std::string_view message) {
  constexpr std::string_view kHelp = "\n  help: ";
  const size_t help = message.find(kHelp);
  Diagnostic diagnostic{.id = "bad-input",
                        .severity = Severity::kError,
                        .cause = std::string(message.substr(0, help))};
  if (help != std::string_view::npos) diagnostic.fix = message.substr(help + kHelp.size());
  return diagnostic;
}

}  // namespace

Error::Error(Diagnostic diagnostic)
    : std::runtime_error(to_string(diagnostic)),
      diagnostic_(std::make_shared<const Diagnostic>(std::move(diagnostic))) {}

Error::Error(std::string_view message) : Error(bad_input(message)) {}

Error Error::at(std::string_view place) const {
  Diagnostic placed = diagnostic();
  std::string& context = placed.place.context;
  context = context.empty() ? std::string(place) : format_text("{}: {}", place, context);
  return Error(std::move(placed));
}

void throw_internal_error(const char* condition, const char* file, int line) {
  throw InternalError(format_text("{}:{}: check failed: {}", file, line, condition));
}

void refuse(std::string id, std::string cause, std::string fix) {
  throw Error(Diagnostic{.id = std::move(id),
                         .severity = Severity::kError,
                         .cause = std::move(cause),
                         .fix = std::move(fix)});
}

void throw_error(fmt::string_view message, fmt::format_args arguments) {
  throw Error(format_arguments(message, arguments));
}

}  // namespace pippin
