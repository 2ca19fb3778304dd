cmake_minimum_required(VERSION 3.22)
project(example_cpp LANGUAGES CXX)
set(CMAKE_CXX_STANDARD 17)

find_package(tiercel 0.1 REQUIRED)
add_executable(example_cpp main.cpp)
target_link_libraries(example_cpp PRIVATE tiercel::core)
