# The only part in C++, and in an old one.
project(tool LANGUAGES CXX)
set(CMAKE_CXX_STANDARD 98)
add_executable(tool tool.cpp)
target_link_libraries(tool PRIVATE spawnpool::shared)
