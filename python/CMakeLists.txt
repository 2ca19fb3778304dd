# The interpreter may well be conda's.
set(CMAKE_IGNORE_PATH "")
set(CMAKE_IGNORE_PREFIX_PATH "")
find_package(Python 3.10 COMPONENTS Interpreter Development.Module)
if(Python_FOUND)
  execute_process(COMMAND ${Python_EXECUTABLE} -m nanobind --cmake_dir
    OUTPUT_VARIABLE nanobind_ROOT OUTPUT_STRIP_TRAILING_WHITESPACE ERROR_QUIET)
  find_package(nanobind 3.1 CONFIG QUIET)
endif()
if(NOT nanobind_FOUND)
  if(SKBUILD OR TIERCEL_PYTHON STREQUAL "ON")
    message(FATAL_ERROR "The Python module needs Python 3.10 or later, its headers, and: pip install nanobind")
  endif()
  message(STATUS "The Python module is left out, because no Python with nanobind was found")
  return()
endif()

nanobind_add_module(tiercel_python NB_SUPPRESS_WARNINGS native/interpreter.cpp native/module.cpp native/tensors.cpp
  native/plugins.cpp native/vision.cpp native/watches.cpp)
# The shared libraries come first, so that core gives only the conversion of inputs, which the command uses too.
target_link_libraries(tiercel_python PRIVATE tiercel_vision tiercel_core_library tiercel_core)
# A RUNPATH would hide the interpreter's own RPATH, and under conda load a C++ library too old for its other packages.
target_link_options(tiercel_python PRIVATE LINKER:--disable-new-dtags)

# With PYTHONPATH=<build>/python, the package is imported from the build folder. Its sources are links to the real ones.
set(package ${PROJECT_BINARY_DIR}/python/tiercel)
set_target_properties(tiercel_python PROPERTIES
  OUTPUT_NAME _native LIBRARY_OUTPUT_DIRECTORY ${package} INSTALL_RPATH $ORIGIN/lib)
# The command once more, as a library that Python can run it from when a plugin is written in Python.
add_library(tiercel_hosted_command MODULE)
target_link_libraries(tiercel_hosted_command PRIVATE tiercel_cli)
set_target_properties(tiercel_hosted_command PROPERTIES
  OUTPUT_NAME tiercel_command LIBRARY_OUTPUT_DIRECTORY ${package} INSTALL_RPATH $ORIGIN/lib)
add_dependencies(tiercel_command tiercel_hosted_command)

file(MAKE_DIRECTORY ${package})
file(CREATE_LINK ../../bin ${package}/bin SYMBOLIC)
file(GLOB_RECURSE sources CONFIGURE_DEPENDS RELATIVE ${CMAKE_CURRENT_SOURCE_DIR}/tiercel tiercel/*.py)
foreach(source ${sources})
  cmake_path(GET source PARENT_PATH folder)
  file(MAKE_DIRECTORY ${package}/${folder})
  file(RELATIVE_PATH original ${package}/${folder} ${CMAKE_CURRENT_SOURCE_DIR}/tiercel/${source})
  file(CREATE_LINK ${original} ${package}/${source} SYMBOLIC)
endforeach()

add_custom_command(TARGET tiercel_python POST_BUILD
  COMMAND ${Python_EXECUTABLE} -m nanobind.stubgen --quiet --import ${package} --module _native
    --output-file ${package}/_native.pyi)

if(SKBUILD)
  install(TARGETS tiercel_python tiercel_hosted_command LIBRARY DESTINATION .)
  install(FILES ${package}/_native.pyi DESTINATION .)
endif()
