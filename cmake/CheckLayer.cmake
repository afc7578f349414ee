# Fails if a file in src/LAYER includes a folder of src/ that is not among the ALLOWED.
# Usage: cmake -DROOT=. -DLAYER=ir -DALLOWED=ir,base -P CheckLayer.cmake
cmake_minimum_required(VERSION 3.22)
string(REPLACE "," ";" allowed "${ALLOWED}")
set(include "^[ \t]*#[ \t]*include[ \t]*[\"<]([^/\">]+)/")

set(folder ${ROOT}/src/${LAYER})
file(GLOB_RECURSE files RELATIVE ${ROOT} ${folder}/*.cc ${folder}/*.h)
foreach(file IN LISTS files)
  file(STRINGS ${ROOT}/${file} lines REGEX "${include}")
  foreach(line IN LISTS lines)
    if(NOT line MATCHES "${include}")
      continue()  # What follows a semicolon in a comment.
    elseif(CMAKE_MATCH_1 STREQUAL "..")
      message(SEND_ERROR " ${file}: include by the path from src/: ${line}")
    elseif(IS_DIRECTORY ${ROOT}/src/${CMAKE_MATCH_1} AND NOT CMAKE_MATCH_1 IN_LIST allowed)
      message(SEND_ERROR " ${file}: ${LAYER} may not use ${CMAKE_MATCH_1}: ${line}")
    endif()
  endforeach()
endforeach()
