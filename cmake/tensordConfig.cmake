# Installed for find_package(tensord), which gives the target tensord::client.
include(CMakeFindDependencyMacro)

find_dependency(absl CONFIG)
find_dependency(fmt CONFIG)
# Debian's Protobuf has no config file.
find_package(Protobuf CONFIG QUIET)
if(NOT Protobuf_FOUND)
  find_dependency(Protobuf MODULE)
endif()
find_dependency(gRPC CONFIG)

include(${CMAKE_CURRENT_LIST_DIR}/tensordTargets.cmake)
