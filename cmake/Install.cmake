# Installs the shared libraries and the command. Outside a wheel, it adds the headers and the package for find_package.
include(GNUInstallDirs)

file(RELATIVE_PATH from_command_to_library ${CMAKE_INSTALL_FULL_BINDIR} ${CMAKE_INSTALL_FULL_LIBDIR})
set_target_properties(tiercel_command PROPERTIES INSTALL_RPATH $ORIGIN/${from_command_to_library})
install(TARGETS tiercel_command)
install(TARGETS tiercel tiercel_core_library tiercel_vision EXPORT tiercel INCLUDES DESTINATION ${CMAKE_INSTALL_INCLUDEDIR})

if(NOT SKBUILD)
  include(CMakePackageConfigHelpers)
  set(package_folder ${CMAKE_INSTALL_LIBDIR}/cmake/tiercel)
  write_basic_package_version_file(tiercel-config-version.cmake COMPATIBILITY SameMajorVersion)
  install(DIRECTORY include/tiercel TYPE INCLUDE)
  install(EXPORT tiercel NAMESPACE tiercel:: FILE tiercel-config.cmake DESTINATION ${package_folder})
  install(FILES ${PROJECT_BINARY_DIR}/tiercel-config-version.cmake DESTINATION ${package_folder})
endif()
