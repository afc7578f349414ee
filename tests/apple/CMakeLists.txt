# The Apple delegates against test doubles, which need GNUstep and GCC's Objective-C. On a Mac,
# `pippin doctor --self-test` tries the real frameworks instead.
find_program(PIPPIN_GNUSTEP gnustep-config)
if(APPLE OR NOT PIPPIN_GNUSTEP OR NOT CMAKE_CXX_COMPILER_ID STREQUAL "GNU"
   OR PIPPIN_SANITIZE MATCHES thread)
  message(STATUS "The tests against doubles of Apple's frameworks are left out")
  return()
endif()

execute_process(COMMAND ${PIPPIN_GNUSTEP} --objc-flags OUTPUT_VARIABLE gnustep_flags)
separate_arguments(gnustep_flags UNIX_COMMAND "${gnustep_flags}")
list(FILTER gnustep_flags INCLUDE REGEX "^-(D|I/|f)")
list(TRANSFORM gnustep_flags REPLACE "^-I" "-isystem")

set(guard ${PROJECT_SOURCE_DIR}/src/runtime/apple/guard.m)
set_source_files_properties(${guard} PROPERTIES
  LANGUAGE C COMPILE_OPTIONS "-xobjective-c;-fobjc-exceptions;-fexceptions")
file(GLOB sources doubles/*.mm)
set_source_files_properties(${sources} PROPERTIES LANGUAGE CXX COMPILE_OPTIONS
  "-xobjective-c++;${gnustep_flags};-fobjc-call-cxx-cdtors;-Wno-unused-parameter;-Wno-subobject-linkage")

add_library(doubles_macos12 SHARED doubles/common.mm doubles/coreml.mm doubles/mps.mm ${guard})
target_link_libraries(doubles_macos12 PRIVATE pippin_frontends pippin_runtime PUBLIC gnustep-base objc)
add_library(doubles_macos15 SHARED doubles/newer.mm)
target_link_libraries(doubles_macos15 PRIVATE doubles_macos12 pippin_ir)
set_target_properties(doubles_macos12 doubles_macos15 PROPERTIES
  CXX_VISIBILITY_PRESET default LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})

file(GLOB sources CONFIGURE_DEPENDS *.cc)
add_executable(apple_test ${sources})
add_dependencies(apple_test doubles_macos15)
target_link_libraries(apple_test PRIVATE pippin_analysis pippin_test_support GTest::gtest_main)
target_compile_definitions(apple_test PRIVATE DOUBLES="$<TARGET_FILE:doubles_macos15>"
                           SELECTORS="${CMAKE_CURRENT_SOURCE_DIR}/selectors.tsv")
set_target_properties(apple_test PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})
add_test(NAME apple COMMAND apple_test --gtest_brief=1)
