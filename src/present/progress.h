#pragma once

#include "driver/compress/request.h"

namespace pippin {

// Draws a bar on standard error, and clears it at the end, but only if that is a terminal.
void show_progress(std::string_view task, int64_t done, int64_t total);

}  // namespace pippin
