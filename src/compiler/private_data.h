// What a source file knows of the machine and the data that it was made with, and a compiled file
// must not pass on to everyone who gets the app.
#pragma once

#include <string>
#include <string_view>

#include "ir/model.h"

namespace pippin {

// With each absolute path of a file or folder cut down to its last part. Names of layers and of
// classes that only look like paths, such as "/encoder/Add" and "/m/09x0r", stay, and so do URLs.
std::string without_paths(std::string_view text);

// Drops the bundled test cases, and cuts the paths in metadata, sources and assertions.
void remove_private_data(Model& model);

}  // namespace pippin
