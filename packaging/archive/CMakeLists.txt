# For FetchContent and add_subdirectory. It builds nothing, and defines the same targets as find_package.
cmake_minimum_required(VERSION 3.20)
include(lib/cmake/spawnpool/spawnpool-config.cmake)
