# CMake looks for libraries beside every folder on the PATH. A conda environment's are built against a newer C++ library
# than the system compiler's, and fail to link with it. They are used only where the compiler is the environment's too,
# or CMAKE_PREFIX_PATH names it.
string(REPLACE ":" ";" folders "$ENV{PATH}:$ENV{CONDA_PREFIX}/bin")
cmake_path(GET CMAKE_COMMAND PARENT_PATH folder_of_cmake)
foreach(folder ${folders} ${folder_of_cmake})
  get_filename_component(prefix ${folder}/.. ABSOLUTE)
  cmake_path(IS_PREFIX prefix ${CMAKE_CXX_COMPILER} has_the_compiler)
  if(IS_DIRECTORY ${prefix}/conda-meta AND NOT has_the_compiler AND NOT prefix IN_LIST CMAKE_PREFIX_PATH)
    list(APPEND CMAKE_IGNORE_PREFIX_PATH ${prefix})
    list(APPEND CMAKE_IGNORE_PATH ${prefix} ${prefix}/bin ${prefix}/include ${prefix}/lib)
  endif()
endforeach()
