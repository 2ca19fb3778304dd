find_package(CLI11 REQUIRED)
find_package(nlohmann_json REQUIRED)
find_library(MINIZIP_LIBRARY minizip REQUIRED)

file(GLOB_RECURSE sources CONFIGURE_DEPENDS *.cpp)
add_library(tiercel_cli OBJECT ${sources})
tiercel_unite_folders(tiercel_cli)
# The shared libraries come first, so that core gives only the private helpers that they do not export.
target_link_libraries(tiercel_cli PUBLIC tiercel_vision tiercel_core_library tiercel_core CLI11::CLI11
  nlohmann_json::nlohmann_json ${MINIZIP_LIBRARY})
add_executable(tiercel_command)
target_link_libraries(tiercel_command PRIVATE tiercel_cli)
set_target_properties(tiercel_command PROPERTIES
  OUTPUT_NAME tiercel RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/bin)
# Parsing flags needs no speed, and CLI11 is slow to optimise.
set_source_files_properties(main.cpp PROPERTIES COMPILE_OPTIONS -O0)
