# An app that links an installed Pippin. See docs/apis.md.
cmake_minimum_required(VERSION 3.22)
project(run_program LANGUAGES CXX)

find_package(pippin 0.1 REQUIRED)
add_executable(run_program main.cc)
target_link_libraries(run_program PRIVATE pippin::runtime)
