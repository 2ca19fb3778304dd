cmake_minimum_required(VERSION 3.22)
project(example_c LANGUAGES C)
set(CMAKE_C_STANDARD 11)

find_package(tiercel 0.1 REQUIRED)
add_executable(example_c main.c)
target_link_libraries(example_c PRIVATE tiercel::core)
