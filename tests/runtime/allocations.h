#pragma once

#include <cstdint>
#include <functional>

namespace pippin::test {

// What every thread asks of `operator new` while `body` runs.
int64_t bytes_allocated_by(const std::function<void()>& body);

// Runs `body` with `operator new` failing after `successes` calls. Returns whether it came to that.
bool runs_out_of_memory(int64_t successes, const std::function<void()>& body);

}  // namespace pippin::test
