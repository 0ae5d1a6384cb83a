# The component `server`: the two programs, and a .deb of them.
install(TARGETS tensord tensorctl COMPONENT server)
install(FILES LICENSE DESTINATION ${CMAKE_INSTALL_DOCDIR} RENAME copyright COMPONENT server)
# An image has its libraries in lib/ beside bin/. Those of a conda environment stay where they are.
# Left to change the path at install, CMake pads it with colons, which name the working directory.
set_target_properties(tensord tensorctl PROPERTIES
  INSTALL_RPATH "$ORIGIN/../lib" INSTALL_RPATH_USE_LINK_PATH ON BUILD_WITH_INSTALL_RPATH ON)

set(CPACK_GENERATOR DEB)
set(CPACK_INSTALL_CMAKE_PROJECTS "${PROJECT_BINARY_DIR};tensord;server;/")
set(CPACK_PACKAGE_DESCRIPTION_SUMMARY "NumPy as a network service")
set(CPACK_PACKAGE_DESCRIPTION "The tensord server, and its command-line client tensorctl.")
set(CPACK_PACKAGE_CONTACT "The tensord project")
set(CPACK_STRIP_FILES ON)
set(CPACK_DEBIAN_FILE_NAME DEB-DEFAULT)
set(CPACK_DEBIAN_PACKAGE_SECTION science)
set(CPACK_DEBIAN_PACKAGE_SHLIBDEPS ON)
include(CPack)
