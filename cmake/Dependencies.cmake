# Libraries from the system's package manager; tools/install-packages.sh lists them.
find_package(Threads REQUIRED)
if(APPLE)
  # Where that script puts the headers that Homebrew lacks.
  list(APPEND CMAKE_INCLUDE_PATH $ENV{PIPPIN_CACHE}/include $ENV{HOME}/.cache/pippin/include)
endif()

function(pippin_header_library target header)
  find_path(${target}_INCLUDE_DIR ${header} PATH_SUFFIXES ${ARGN} REQUIRED)
  add_library(${target} INTERFACE IMPORTED GLOBAL)
  target_include_directories(${target} SYSTEM INTERFACE ${${target}_INCLUDE_DIR})
endfunction()

function(pippin_library target header library)
  pippin_header_library(${target} ${header})
  find_library(${target}_LIBRARY ${library} REQUIRED)
  target_link_libraries(${target} INTERFACE ${${target}_LIBRARY})
endfunction()

pippin_header_library(pippin_xxhash xxhash.h)
pippin_header_library(pippin_highway hwy/highway.h)
pippin_header_library(pippin_flatbuffers flatbuffers/flatbuffers.h)
pippin_header_library(pippin_fmt fmt/core.h)

if(NOT PIPPIN_RUNTIME_ONLY)
  pippin_header_library(pippin_protozero protozero/pbf_reader.hpp)
  pippin_header_library(pippin_stb stb_image.h stb)
  pippin_library(pippin_minizip minizip/unzip.h minizip)
  pippin_library(pippin_yaml yaml-cpp/yaml.h yaml-cpp)
  find_package(ZLIB REQUIRED)
  find_package(CLI11 REQUIRED)
  find_package(nlohmann_json REQUIRED)
endif()
