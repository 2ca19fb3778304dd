# TensorRT's C++ interface. Its headers, and scripts that answer to -lnvinfer and the like, lie in folders of their own,
# so that they shadow nothing for a program that does not link this.
include(GNUInstallDirs)

set(scripts ${PROJECT_BINARY_DIR}/lib/tiercel-nvinfer)
foreach(name nvinfer nvinfer_plugin nvonnxparser nvparsers)
  file(CONFIGURE OUTPUT ${scripts}/lib${name}.so CONTENT "INPUT(../libtiercel_core.so.${TIERCEL_ABI})\n")
endforeach()

add_library(tiercel_nvinfer INTERFACE)
add_library(tiercel::nvinfer ALIAS tiercel_nvinfer)
set_target_properties(tiercel_nvinfer PROPERTIES EXPORT_NAME nvinfer)
target_include_directories(tiercel_nvinfer INTERFACE
  $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include> $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include/nvinfer>
  $<INSTALL_INTERFACE:${CMAKE_INSTALL_INCLUDEDIR}/nvinfer>)
target_link_directories(tiercel_nvinfer INTERFACE
  $<BUILD_INTERFACE:${scripts}> $<INSTALL_INTERFACE:${CMAKE_INSTALL_LIBDIR}/tiercel-nvinfer>)
# It calls only the C interface, and so leaves the program's standard of C++ as it is.
target_link_libraries(tiercel_nvinfer INTERFACE $<LINK_ONLY:tiercel_core_library>)
