// A random operation has no parameter that tells it from another without fixing its numbers on a
// device. So the number of its stream (ir/ops/random.h) is kept in its name.
#pragma once

#include <optional>
#include <string>
#include <string_view>

namespace pippin::mil {

std::string name_with_stream(int stream, std::string_view layer);  // "stream_7_layer"
std::optional<int> stream_in_name(std::string_view name);

}  // namespace pippin::mil
