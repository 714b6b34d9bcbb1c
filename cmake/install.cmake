# `cmake --install` gives the C libraries. The component `wheel` is the native half of the Python package.
include(CMakePackageConfigHelpers)
include(GNUInstallDirs)

set(libraries farseal farseal-guest farseal-smt)
set_target_properties(farseal-guest PROPERTIES EXPORT_NAME guest)
set_target_properties(farseal-smt PROPERTIES EXPORT_NAME smt)
target_link_libraries(farseal-guest INTERFACE $<INSTALL_INTERFACE:stdc++>)

install(TARGETS ${libraries} EXPORT farseal INCLUDES DESTINATION ${CMAKE_INSTALL_INCLUDEDIR})
install(DIRECTORY include/ TYPE INCLUDE)
install(FILES LICENSE TYPE DOC)

set(package_folder ${CMAKE_INSTALL_LIBDIR}/cmake/farseal)
install(EXPORT farseal NAMESPACE farseal:: FILE farseal-targets.cmake DESTINATION ${package_folder})
# A program that was written for one release works with every later one.
write_basic_package_version_file(package/farseal-config-version.cmake COMPATIBILITY AnyNewerVersion)
install(FILES cmake/farseal-config.cmake ${PROJECT_BINARY_DIR}/package/farseal-config-version.cmake
  DESTINATION ${package_folder})

# Its paths are relative to the file itself, so `--prefix` works and the folder can be moved.
function(install_pkg_config name description more_libraries)
  cmake_path(RELATIVE_PATH CMAKE_INSTALL_FULL_INCLUDEDIR BASE_DIRECTORY ${CMAKE_INSTALL_FULL_LIBDIR}/pkgconfig
    OUTPUT_VARIABLE headers)
  configure_file(cmake/farseal.pc.in package/${name}.pc @ONLY)
  install(FILES ${PROJECT_BINARY_DIR}/package/${name}.pc DESTINATION ${CMAKE_INSTALL_LIBDIR}/pkgconfig)
endfunction()
install_pkg_config(farseal "Sealed far memory for a Linux program" "")
install_pkg_config(farseal-guest "Sealed far memory for a program in Farseal's unikernel" -lstdc++)
install_pkg_config(farseal-smt "Encrypted RPCs" "")

set(in_wheel COMPONENT wheel EXCLUDE_FROM_ALL)
set(native farseal/_native)
set(wheel_libraries farseal farseal-smt farseal_cli farseal_options)
set(wheel_programs array-explicit array-linux array-unikernel kv farseal-run model)
foreach(name alloc connections fault forward guest guest-hello handoff load-bare model path patterns rpc run scan tcp)
  list(APPEND wheel_programs bench-${name})
endforeach()
foreach(program rocksdb-linux rocksdb-unikernel faiss-linux faiss-unikernel faiss-reference check-nic bench-seal bench-gateway
    bench-disk)
  if(TARGET ${program})
    list(APPEND wheel_programs ${program})
  endif()
endforeach()
if(HAVE_nbdkit)
  list(APPEND wheel_libraries nbdkit-farseal-plugin)
endif()
if(HAVE_gateway)
  list(APPEND wheel_libraries farseal_gateway)
  install(DIRECTORY ${PROJECT_BINARY_DIR}/lib/gateway DESTINATION ${native}/lib ${in_wheel} PATTERN *.d EXCLUDE)
endif()
foreach(program ${wheel_programs})
  get_target_property(linked ${program} LINK_LIBRARIES)
  if(farseal IN_LIST linked OR kv_store IN_LIST linked)
    set_target_properties(${program} PROPERTIES INSTALL_RPATH $ORIGIN/../lib)
  endif()
endforeach()
install(TARGETS ${wheel_libraries} LIBRARY DESTINATION ${native}/lib ${in_wheel})
install(TARGETS ${wheel_programs} RUNTIME DESTINATION ${native}/libexec ${in_wheel})
install(TARGETS farseal-launcher RUNTIME DESTINATION ../scripts ${in_wheel}) # which pip puts in bin
install(TARGETS farseal-run RUNTIME DESTINATION ../data/libexec ${in_wheel}) # where that looks for it
install(FILES $<TARGET_FILE:farseal-kernel> ${PROJECT_BINARY_DIR}/lib/farseal-kernel.bin ${PROJECT_BINARY_DIR}/lib/features.json
  DESTINATION ${native}/lib ${in_wheel})
