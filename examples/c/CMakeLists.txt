# A C app that links an installed Pippin. See docs/apis.md.
cmake_minimum_required(VERSION 3.22)
project(classify LANGUAGES C CXX)  # The library needs the C++ standard library.

find_package(pippin 0.1 REQUIRED)
add_executable(classify main.c)
target_link_libraries(classify PRIVATE pippin::runtime)
set_target_properties(classify PROPERTIES LINKER_LANGUAGE CXX)
