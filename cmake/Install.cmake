# The component "python" is the one file that the Python package needs. A plain install is for C.

install(FILES $<TARGET_FILE:nearattn> DESTINATION nearattn RENAME libnearattn.so
        COMPONENT python EXCLUDE_FROM_ALL)

# Before 1.0, each minor release may change the interface.
set_target_properties(nearattn PROPERTIES
  VERSION ${PROJECT_VERSION} SOVERSION ${PROJECT_VERSION_MAJOR}.${PROJECT_VERSION_MINOR})
install(TARGETS nearattn nearattn_static EXPORT nearattn)
install(FILES include/nearattn.h TYPE INCLUDE)

include(CMakePackageConfigHelpers)
set(package_dir ${CMAKE_INSTALL_LIBDIR}/cmake/nearattn)
write_basic_package_version_file(nearattnConfigVersion.cmake COMPATIBILITY SameMinorVersion)
install(EXPORT nearattn FILE nearattnConfig.cmake NAMESPACE nearattn:: DESTINATION ${package_dir})
install(FILES ${PROJECT_BINARY_DIR}/nearattnConfigVersion.cmake DESTINATION ${package_dir})

# Paths relative to the file itself stay right under `cmake --install --prefix`.
file(RELATIVE_PATH include_from_pkgconfig
     ${CMAKE_INSTALL_FULL_LIBDIR}/pkgconfig ${CMAKE_INSTALL_FULL_INCLUDEDIR})
list(TRANSFORM system_libraries REPLACE "^([^-].*)" "-l\\1" OUTPUT_VARIABLE private_flags)
list(JOIN private_flags " " private_flags)
configure_file(${CMAKE_CURRENT_LIST_DIR}/nearattn.pc.in nearattn.pc @ONLY)
install(FILES ${PROJECT_BINARY_DIR}/nearattn.pc DESTINATION ${CMAKE_INSTALL_LIBDIR}/pkgconfig)
