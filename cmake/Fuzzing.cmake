# Settings for PIPPIN_FUZZ, with which one sanitized build serves the C++ tests and libFuzzer.
if(NOT CMAKE_CXX_COMPILER_ID STREQUAL "Clang")
  message(FATAL_ERROR "libFuzzer needs clang. Delete ${PROJECT_BINARY_DIR} and run `make sanitize`.")
endif()

# ASan finds what object-size would. Objective-C methods are called through cast pointers.
add_compile_options(-O1 -fno-sanitize=object-size,function,vptr -fsanitize=fuzzer-no-link
                    -fno-sanitize-coverage=stack-depth,indirect-calls -Wno-deprecated-declarations)
add_compile_definitions(_GLIBCXX_ASSERTIONS)
set(PIPPIN_NO_COVERAGE -fno-sanitize-coverage=inline-8bit-counters,pc-table,trace-cmp)
# Clang takes minutes over each file of SIMD kernels if it optimizes them, or checks more than their
# accesses to the heap. The precompiled header is for -O1, which does no harm here.
file(GLOB kernels src/runtime/cpu/kernels/*.cc src/runtime/cpu/integer/kernels/*.cc)
set_property(SOURCE ${kernels} PROPERTY COMPILE_OPTIONS
             -O0 -fno-sanitize=undefined -fno-sanitize-address-use-after-scope -mllvm -asan-stack=0
             -Xclang -fno-validate-pch ${PIPPIN_NO_COVERAGE})
# Tracing comparisons would make loops over elements many times slower.
file(GLOB kernels src/eval/kernels/*.cc src/base/convert.cc src/base/float16.cc src/base/hash.cc
     src/base/strided_copy.cc)
set_property(SOURCE ${kernels} APPEND PROPERTY COMPILE_OPTIONS -fno-sanitize-coverage=trace-cmp)

# This holds a library's JSON parser, which would otherwise take most of the time for a .pt2 file.
set_property(SOURCE src/io/json.cc PROPERTY COMPILE_OPTIONS
             -O2 -fno-sanitize=undefined -Xclang -fno-validate-pch ${PIPPIN_NO_COVERAGE})

# On a damaged JPEG, stb_image's arithmetic overflows and gives wrong pixels. Its accesses are checked.
set_property(SOURCE src/io/picture_file.cc PROPERTY COMPILE_OPTIONS
             -fno-sanitize=shift,signed-integer-overflow)

# pippin_precompile(LEVEL TARGETS...)
# Precompiles libstdc++ for targets built at -OLEVEL. CMake's own precompiled headers hold the path
# of the checkout, so ccache could share no object between checkouts.
function(pippin_precompile level)
  find_file(PIPPIN_STDCXX bits/stdc++.h PATHS ${CMAKE_CXX_IMPLICIT_INCLUDE_DIRECTORIES})
  if(NOT PIPPIN_STDCXX)
    return()
  endif()
  set(header ${PROJECT_BINARY_DIR}/stdcxx-O${level}.pch)
  if(NOT TARGET stdcxx_O${level})
    add_custom_command(
      OUTPUT ${header} DEPFILE ${header}.d WORKING_DIRECTORY /
      COMMAND ${CMAKE_CXX_COMPILER} -xc++-header ${PIPPIN_STDCXX} -o ${header} -MD -MF ${header}.d
              -std=c++20 -O${level} -fPIC -fvisibility=hidden -w
              -fsanitize=${PIPPIN_SANITIZE},fuzzer-no-link
              -D_GLIBCXX_ASSERTIONS -fpch-instantiate-templates -Xclang -fno-pch-timestamp)
    add_custom_target(stdcxx_O${level} DEPENDS ${header})
  endif()
  foreach(target IN LISTS ARGN)
    add_dependencies(${target} stdcxx_O${level})
    target_compile_options(${target} PRIVATE
                           "$<$<COMPILE_LANGUAGE:CXX>:-fPIC;-include-pch;${header}>")
  endforeach()
endfunction()
