cmake_minimum_required(VERSION 3.22)

# In place of CMake's -O3, which gains nothing outside the CPU's kernels; they ask for it themselves. A packager's own
# level stands, as does the `dev` preset's.
if(CMAKE_SOURCE_DIR STREQUAL CMAKE_CURRENT_SOURCE_DIR)
  set(release_flags "-O2 -DNDEBUG")
  if(" $ENV{CXXFLAGS} ${CMAKE_CXX_FLAGS}" MATCHES " -O")
    set(release_flags -DNDEBUG)
  endif()
  set(CMAKE_CXX_FLAGS_RELEASE ${release_flags} CACHE STRING "The compiler's flags in a Release build")
endif()

project(tiercel VERSION 0.1.0 LANGUAGES CXX)
# The SONAME's number. It rises only when a program built on <tiercel/c_api.h> would break.
set(TIERCEL_ABI 0)

option(TIERCEL_TESTS "Build the C++ tests" ${PROJECT_IS_TOP_LEVEL})
set(TIERCEL_PYTHON AUTO CACHE STRING "Build the Python module: ON, OFF, or AUTO where nanobind is found")

set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_CXX_VISIBILITY_PRESET hidden)
set(CMAKE_VISIBILITY_INLINES_HIDDEN ON)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
set(CMAKE_BUILD_RPATH_USE_ORIGIN ON)
if(NOT CMAKE_BUILD_TYPE)
  set(CMAKE_BUILD_TYPE Release)
endif()
add_compile_options(-Wall -Wextra -Wno-missing-field-initializers)

find_program(CCACHE ccache)
if(CCACHE)
  set(CMAKE_CXX_COMPILER_LAUNCHER ${CCACHE})
endif()

include(cmake/IgnoreConda.cmake)
find_package(fmt REQUIRED)
find_package(Threads REQUIRED)
include(cmake/Modules.cmake)
include(cmake/CudaHeaders.cmake)

add_subdirectory(src)
if(TIERCEL_PYTHON)
  add_subdirectory(python)
endif()
if(TIERCEL_TESTS)
  enable_testing()
  add_subdirectory(tests)
  add_subdirectory(examples)
endif()
include(cmake/Install.cmake)
