# Compiler settings for every target.
set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_CXX_SCAN_FOR_MODULES OFF)
set(CMAKE_CXX_VISIBILITY_PRESET hidden)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)

if(NOT CMAKE_BUILD_TYPE)
  set(CMAKE_BUILD_TYPE Release)
endif()
# Code that walks graphs gains little past -O1 and builds much faster. Layers that loop over
# elements are marked HOT and get -O2.
set(CMAKE_CXX_FLAGS_RELEASE "-O1 -DNDEBUG")
# The Quick build type, for sanitizers and emulators, optimizes nothing but the kernels.
if(CMAKE_BUILD_TYPE STREQUAL Quick)
  file(GLOB kernels src/eval/kernels/*.cc src/runtime/cpu/kernels/*.cc
       src/runtime/cpu/integer/kernels/*.cc)
  set_source_files_properties(${kernels} PROPERTIES COMPILE_OPTIONS -O1)
endif()

add_compile_options(-Wall -Wextra -Wno-sign-compare -Wno-missing-field-initializers
                    -ffunction-sections -fdata-sections -ffile-prefix-map=${PROJECT_SOURCE_DIR}/=)
if(CMAKE_CXX_COMPILER_ID STREQUAL "GNU")
  # GCC 12 raises these falsely inside std::string, std::vector and std::optional.
  add_compile_options(-Wno-restrict -Wno-maybe-uninitialized -Wno-psabi)
  # It takes the sources of a group, which one file includes, for headers.
  add_compile_options($<$<COMPILE_LANGUAGE:CXX>:-Wno-subobject-linkage>)
endif()
if(PIPPIN_WERROR)
  add_compile_options(-Werror)
endif()
if(PIPPIN_SANITIZE)
  add_compile_options(-fsanitize=${PIPPIN_SANITIZE} -fno-sanitize-recover=all -g1)
  add_link_options(-fsanitize=${PIPPIN_SANITIZE})
endif()
add_link_options($<IF:$<PLATFORM_ID:Darwin,iOS>,-Wl$<COMMA>-dead_strip,-Wl$<COMMA>--gc-sections>)

find_program(PIPPIN_CCACHE ccache)
if(PIPPIN_CCACHE AND NOT CMAKE_CXX_COMPILER_LAUNCHER)
  # Relative paths let every checkout share one cache.
  set(settings CCACHE_BASEDIR=${PROJECT_SOURCE_DIR} CCACHE_NOHASHDIR=1)
  if(PIPPIN_FUZZ)  # ccache asks for these with a precompiled header, which may be brand new.
    list(APPEND settings
         CCACHE_SLOPPINESS=pch_defines,time_macros,include_file_mtime,include_file_ctime)
  endif()
  set(CMAKE_CXX_COMPILER_LAUNCHER ${CMAKE_COMMAND} -E env ${settings} ${PIPPIN_CCACHE})
endif()

find_program(PIPPIN_MOLD mold)
if(PIPPIN_MOLD AND CMAKE_SYSTEM_NAME STREQUAL "Linux" AND NOT CMAKE_CROSSCOMPILING)
  add_link_options(-fuse-ld=mold)
endif()
