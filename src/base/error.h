#pragma once

#include <memory>
#include <stdexcept>
#include <string>
#include <string_view>

namespace pippin {

struct Diagnostic;

// Bad input or usage. Each step that the error passes through adds its place: the node, then the
// file. `what` is the diagnostic as text.
class Error : public std::runtime_error {
 public:
  explicit Error(Diagnostic diagnostic);
  // The cause and, on a line that starts "  help: ", the fix. The id is "bad-input".
  explicit Error(std::string_view message);

  const Diagnostic& diagnostic() const { return *diagnostic_; }
  [[nodiscard]] Error at(std::string_view place) const;

 private:
  std::shared_ptr<const Diagnostic> diagnostic_;  // Copying an exception must not throw.
};

// A bug in Pippin.
class InternalError : public std::logic_error {
 public:
  using std::logic_error::logic_error;
};

[[noreturn]] void throw_internal_error(const char* condition, const char* file, int line);

#define PIPPIN_CHECK(condition) \
  ((condition) ? void() : ::pippin::throw_internal_error(#condition, __FILE__, __LINE__))
#define PIPPIN_UNREACHABLE() ::pippin::throw_internal_error("unreachable", __FILE__, __LINE__)

// Runs `body`, prefixing any Error with `place()`, which is only called on failure.
template <class Place, class Body>
decltype(auto) with_place(Place&& place, Body&& body) {
  try {
    return body();
  } catch (const Error& error) {
    throw error.at(place());
  }
}

}  // namespace pippin
