# These build inside Tiercel's tree, or on their own against an installed Tiercel.
cmake_minimum_required(VERSION 3.22)
project(tiercel_examples LANGUAGES CXX)

if(NOT TARGET tiercel::tiercel)
  find_package(tiercel 0.1 REQUIRED)
endif()

foreach(example infer coroutines)
  add_executable(example_${example} ${example}.cpp)
  target_link_libraries(example_${example} PRIVATE tiercel::core)
endforeach()

add_executable(example_detect detect.cpp)
target_link_libraries(example_detect PRIVATE tiercel::tiercel)

add_library(scale_plugin MODULE plugins/scale.cpp)
target_link_libraries(scale_plugin PRIVATE tiercel::tiercel)
