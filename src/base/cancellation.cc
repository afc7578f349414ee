#include "base/cancellation.h"

#include <utility>

namespace pippin {
namespace {

thread_local const CancelScope* innermost = nullptr;

// A scope may run a signal handler, and work that the handler starts is no part of this work.
struct OutsideScopes {
  const CancelScope* saved = std::exchange(innermost, nullptr);
  ~OutsideScopes() { innermost = saved; }
};

}  // namespace

CancelScope::CancelScope(std::function<bool()> should_stop)
    : should_stop_(std::move(should_stop)), outer_(std::exchange(innermost, this)) {}

CancelScope::~CancelScope() { innermost = outer_; }

void throw_if_cancelled() {
  const OutsideScopes outside;
  for (const CancelScope* scope = outside.saved; scope; scope = scope->outer_) {
    if (scope->should_stop_()) throw Cancelled();
  }
}

}  // namespace pippin
