# A toolchain file that picks a clang with libFuzzer. Debian 12's default, clang 14, cannot compile
# the ranges of libstdc++, and Apple's has no libFuzzer.
set(homebrew /opt/homebrew/opt/llvm/bin /usr/local/opt/llvm/bin)
find_program(CMAKE_C_COMPILER NAMES clang-16 clang HINTS ${homebrew} REQUIRED)
find_program(CMAKE_CXX_COMPILER NAMES clang++-16 clang++ HINTS ${homebrew} REQUIRED)
