# What the `farseal` command loads.
add_library(farseal_cli SHARED
  native/authority_calls.cc native/bridge_calls.cc native/guest_link.cc native/memnode_calls.cc native/page_calls.cc native/backend_calls.cc
  native/replay_calls.cc native/changed_bytes.cc native/share_contents.cc native/share_handles.cc native/share_operations.cc
  native/share_server.cc native/smt_calls.cc native/swap_calls.cc)
target_link_libraries(farseal_cli PRIVATE farseal_daemon farseal_process_host farseal_smt_api farseal_smt_services farseal_trust farseal_udp)
if(TARGET farseal_load)
  target_link_libraries(farseal_cli PRIVATE farseal_load)
endif()
target_link_options(farseal_cli PRIVATE -Wl,--no-undefined)

add_library(farseal_options SHARED native/option_calls.cc)
target_link_libraries(farseal_options PRIVATE farseal_linux_options)
target_link_options(farseal_options PRIVATE -Wl,--no-undefined)
add_dependencies(farseal-launcher farseal_options)

set(FARSEAL_PYTHON ${PROJECT_SOURCE_DIR}/build/venv/bin/python CACHE FILEPATH "Python with requirements.txt")
add_dependencies(farseal_cli farseal-launcher)
configure_file(farseal.in ${PROJECT_BINARY_DIR}/bin/farseal-python @ONLY
  FILE_PERMISSIONS OWNER_READ OWNER_WRITE OWNER_EXECUTE GROUP_READ GROUP_EXECUTE WORLD_READ WORLD_EXECUTE)
