#pragma once

#include <cstdint>
#include <functional>

namespace pippin::test {

// What every thread asks of `operator new` while `body` runs.
int64_t bytes_allocated_by(const std::function<void()>& body);

}  // namespace pippin::test
