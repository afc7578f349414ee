#pragma once

namespace pippin::cli {

// The whole `pippin` command. Returns its exit status.
int main(int argc, const char* const* argv);

}  // namespace pippin::cli
