# The component `client`: the C++ library as a CMake package, and the .proto files.
include(CMakePackageConfigHelpers)
include(GNUInstallDirs)

set(CMAKE_INSTALL_DEFAULT_COMPONENT_NAME client)
set(package_folder ${CMAKE_INSTALL_LIBDIR}/cmake/tensord)

foreach(name client core proto)
  # Position-independent for a user's shared library, without losing inlining in the server.
  set_target_properties(tensord_${name} PROPERTIES EXPORT_NAME ${name} POSITION_INDEPENDENT_CODE ON)
  target_compile_options(tensord_${name} PRIVATE -fno-semantic-interposition)
  install(TARGETS tensord_${name} EXPORT tensord INCLUDES DESTINATION ${CMAKE_INSTALL_INCLUDEDIR})
endforeach()

# A user's project may have a kernels/ of its own, so ours is installed as tensord/core.
function(install_headers from to)
  foreach(name IN LISTS ARGN)
    set(header ${PROJECT_SOURCE_DIR}/${from}/${name}.h)
    set(copy ${PROJECT_BINARY_DIR}/package/${to}/${name}.h)
    set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${header})
    file(READ ${header} text)
    string(REPLACE "#include \"kernels/core/" "#include \"tensord/core/" text "${text}")
    file(CONFIGURE OUTPUT ${copy} CONTENT "@text@" @ONLY)
    install(FILES ${copy} DESTINATION ${CMAKE_INSTALL_INCLUDEDIR}/${to})
  endforeach()
endfunction()
install_headers(client/cpp/tensord tensord client graph_builder)
install_headers(kernels/core tensord/core attribute buffer dtype elements reason scalar shape tensor)

install(DIRECTORY proto/tensord/v1 ${PROJECT_BINARY_DIR}/generated/tensord/v1
  DESTINATION ${CMAKE_INSTALL_INCLUDEDIR}/tensord
  FILES_MATCHING PATTERN *.proto PATTERN *.pb.h PATTERN *.grpc.pb.h EXCLUDE)

set(version_file ${PROJECT_BINARY_DIR}/package/tensordConfigVersion.cmake)
write_basic_package_version_file(${version_file} COMPATIBILITY SameMinorVersion)
install(FILES cmake/tensordConfig.cmake ${version_file} DESTINATION ${package_folder})
install(EXPORT tensord NAMESPACE tensord:: FILE tensordTargets.cmake DESTINATION ${package_folder})
