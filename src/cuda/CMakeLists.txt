tiercel_module(cuda tiercel_device tiercel_plan tiercel_plugin ${CMAKE_DL_LIBS})

file(GLOB_RECURSE kernels CONFIGURE_DEPENDS kernels/*.cuh)
add_custom_command(
  OUTPUT kernel_files.inc
  COMMAND ${CMAKE_COMMAND} -D "FILES=${kernels}" -D OUTPUT=kernel_files.inc -P ${CMAKE_CURRENT_SOURCE_DIR}/embed.cmake
  DEPENDS ${kernels} embed.cmake
  VERBATIM)
target_sources(tiercel_cuda PRIVATE kernel_files.inc)
target_include_directories(tiercel_cuda PRIVATE ${CMAKE_CURRENT_BINARY_DIR})
