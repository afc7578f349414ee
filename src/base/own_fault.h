// For code that no input should be able to make fail.
#pragma once

#include "base/error.h"

namespace pippin {

// Runs `body`. Any Error from it is a bug in Pippin, and becomes an InternalError that starts with
// `place()`, which is only called on failure.
template <class Place, class Body>
decltype(auto) as_own_fault(Place&& place, Body&& body) {
  try {
    return body();
  } catch (const Error& error) {
    throw InternalError(place() + ": " + error.what());
  } catch (const InternalError& bug) {
    throw InternalError(place() + ": " + bug.what());
  }
}

}  // namespace pippin
