# Installs the libraries and the command as the component `runtime`, and what programs are built against as `development`.
# The build folder is laid out like such a prefix too.
include(GNUInstallDirs)
include(CMakePackageConfigHelpers)

set(libraries tiercel tiercel_core_library tiercel_vision)
file(RELATIVE_PATH from_command_to_library ${CMAKE_INSTALL_FULL_BINDIR} ${CMAKE_INSTALL_FULL_LIBDIR})
set_target_properties(tiercel_command PROPERTIES INSTALL_RPATH $ORIGIN/${from_command_to_library})
install(TARGETS tiercel_command COMPONENT runtime)

if(SKBUILD)
  # A wheel holds no symbolic links, and would take a copy for each. To the linker, a script is as good.
  set(links NAMELINK_SKIP)
  foreach(library ${libraries})
    set(script ${PROJECT_BINARY_DIR}/package/$<TARGET_LINKER_FILE_NAME:${library}>)
    file(GENERATE OUTPUT ${script} CONTENT "INPUT($<TARGET_SONAME_FILE_NAME:${library}>)\n")
    install(FILES ${script} TYPE LIB)
  endforeach()
  set(run_path [[ -Wl,-rpath,${libdir}]])
else()
  set(links NAMELINK_COMPONENT development)
endif()
install(TARGETS ${libraries} tiercel_nvinfer EXPORT tiercel
  LIBRARY COMPONENT runtime ${links}
  INCLUDES DESTINATION ${CMAKE_INSTALL_INCLUDEDIR})

set(CMAKE_INSTALL_DEFAULT_COMPONENT_NAME development)
install(DIRECTORY include/tiercel include/nvinfer TYPE INCLUDE)
install(DIRECTORY ${PROJECT_BINARY_DIR}/lib/tiercel-nvinfer TYPE LIB)
file(CREATE_LINK ${PROJECT_SOURCE_DIR}/include ${PROJECT_BINARY_DIR}/include SYMBOLIC)

set(version_file ${PROJECT_BINARY_DIR}/lib/cmake/tiercel/tiercel-config-version.cmake)
write_basic_package_version_file(${version_file} COMPATIBILITY SameMajorVersion)
export(EXPORT tiercel NAMESPACE tiercel:: FILE lib/cmake/tiercel/tiercel-config.cmake)
install(EXPORT tiercel NAMESPACE tiercel:: FILE tiercel-config.cmake DESTINATION ${CMAKE_INSTALL_LIBDIR}/cmake/tiercel)
install(FILES ${version_file} DESTINATION ${CMAKE_INSTALL_LIBDIR}/cmake/tiercel)

# The paths in the file are relative to itself, so that a prefix can be moved.
function(tiercel_pkg_config name description cflags libs)
  set(template ${PROJECT_SOURCE_DIR}/cmake/tiercel.pc.in)
  set(from_library_to_headers ../include)
  configure_file(${template} lib/pkgconfig/${name}.pc @ONLY)
  file(RELATIVE_PATH from_library_to_headers ${CMAKE_INSTALL_FULL_LIBDIR} ${CMAKE_INSTALL_FULL_INCLUDEDIR})
  configure_file(${template} package/${name}.pc @ONLY)
  install(FILES ${PROJECT_BINARY_DIR}/package/${name}.pc DESTINATION ${CMAKE_INSTALL_LIBDIR}/pkgconfig)
endfunction()
tiercel_pkg_config(tiercel "Tiercel, with its vision pipelines" "" -ltiercel)
tiercel_pkg_config(tiercel-core "Tiercel's compiler and runtime, for C and C++" "" -ltiercel_core)
tiercel_pkg_config(tiercel-nvinfer "TensorRT's C++ interface on Tiercel" [[ -I${includedir}/nvinfer]]
  [[-L${libdir}/tiercel-nvinfer -ltiercel_core]])

if(PROJECT_IS_TOP_LEVEL AND NOT SKBUILD)
  include(${CMAKE_CURRENT_LIST_DIR}/Debian.cmake)
endif()
