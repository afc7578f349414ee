# One executable per layer, NAME_test, from tests/NAME. The Python tests need no build.
add_compile_options(-O0)  # Tests build twice as fast, and spend their time in the libraries.
if(PIPPIN_FUZZ)
  add_compile_options(${PIPPIN_NO_COVERAGE})
endif()
if(PIPPIN_GTEST_SOURCE)  # A cross build cannot link this machine's copy.
  add_subdirectory(${PIPPIN_GTEST_SOURCE} googletest EXCLUDE_FROM_ALL)
endif()

file(GLOB support_sources CONFIGURE_DEPENDS support/*.cc)
add_library(pippin_test_support STATIC ${support_sources})
target_include_directories(pippin_test_support PUBLIC ${CMAKE_CURRENT_SOURCE_DIR})
target_link_libraries(pippin_test_support PUBLIC pippin_eval pippin_fmt GTest::gmock GTest::gtest)

get_property(layers GLOBAL PROPERTY PIPPIN_LAYERS)
foreach(layer IN LISTS layers)
  file(GLOB_RECURSE sources CONFIGURE_DEPENDS ${layer}/*.cc)
  if(sources)
    add_executable(${layer}_test ${sources})
    target_link_libraries(${layer}_test PRIVATE pippin_${layer} pippin_test_support
                                                GTest::gtest_main)
    set_target_properties(${layer}_test PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})
    add_test(NAME ${layer} COMMAND ${layer}_test --gtest_brief=1)
  endif()
endforeach()
set_source_files_properties(runtime/golden_files_test.cc runtime/format_names_test.cc PROPERTIES
  COMPILE_DEFINITIONS PIPPIN_GOLDEN_FOLDER="${CMAKE_CURRENT_SOURCE_DIR}/runtime/golden")
if(TARGET io_test)
  target_link_libraries(io_test PRIVATE pippin_stb)  # To encode pictures.
endif()

if(NOT PIPPIN_RUNTIME_ONLY)
  add_subdirectory(apple)
  add_subdirectory(fuzz)
endif()

if(PIPPIN_FUZZ)
  get_directory_property(targets BUILDSYSTEM_TARGETS)
  pippin_precompile(0 ${targets})
endif()
