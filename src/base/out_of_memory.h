#pragma once

namespace pippin {

// What every face says for std::bad_alloc. It is a constant, so that saying it needs no memory.
inline constexpr const char* kOutOfMemory =
    "out of memory\n  help: use smaller inputs, or a larger machine";

}  // namespace pippin
