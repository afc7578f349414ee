# `fuzz --format=NAME` is a libFuzzer program; `make fuzz` runs it. A build without libFuzzer lists
# the sources all the same, for the linter.
file(GLOB sources CONFIGURE_DEPENDS *.cc)
add_executable(fuzz EXCLUDE_FROM_ALL ${sources})
target_link_libraries(fuzz PRIVATE pippin_present pippin_fmt)
target_include_directories(fuzz PRIVATE ..)
set_target_properties(fuzz PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})
if(PIPPIN_FUZZ)
  target_compile_options(fuzz PRIVATE SHELL:-O1)  # CMake would drop a plain -O1 as a repeat.
  target_link_options(fuzz PRIVATE -fsanitize=fuzzer)
  pippin_precompile(1 fuzz)
endif()
