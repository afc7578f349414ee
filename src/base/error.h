#pragma once

#include <stdexcept>
#include <string>
#include <string_view>

namespace pippin {

// Bad input or usage. The message gives the cause and, on a line starting "  help: ", the fix.
// Each driver that the error passes through prefixes its place: the node, then the file.
class Error : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
  [[nodiscard]] Error at(std::string_view place) const;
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
