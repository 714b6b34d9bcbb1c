add_subdirectory(explicit)
add_subdirectory(load)

if(HAVE_isal)
  add_executable(bench-seal seal.cc)
  target_link_libraries(bench-seal PRIVATE farseal_crypto ${GCRYPT_LIBRARY} ${isal_library})
endif()

add_executable(bench-fault fault.cc)
target_link_libraries(bench-fault PRIVATE farseal farseal_process_host)

add_executable(bench-scan scan.cc)
target_link_libraries(bench-scan PRIVATE farseal)

add_executable(bench-tcp tcp/bare_sockets.cc tcp/main.cc)
target_link_libraries(bench-tcp PRIVATE farseal_daemon farseal_process_host)

add_executable(bench-forward forward/main.cc)
target_link_libraries(bench-forward PRIVATE farseal_daemon farseal_process_host)

add_executable(bench-alloc alloc/block_cases.cc alloc/main.cc alloc/paging_tenants.cc)
target_link_libraries(bench-alloc PRIVATE kv_store farseal_daemon)

add_executable(bench-handoff handoff/baselines.cc handoff/main.cc)
target_link_libraries(bench-handoff PRIVATE farseal_runtime farseal_handoff farseal_daemon)

add_executable(bench-rpc rpc/main.cc rpc/message_echo.cc rpc/stream_echo.cc)
target_link_libraries(bench-rpc PRIVATE farseal_smt_core OpenSSL::SSL)

if(HAVE_gateway)
  add_executable(bench-gateway gateway.cc)
  target_link_libraries(bench-gateway PRIVATE farseal_posix ${GCRYPT_LIBRARY})
endif()

if(HAVE_libnbd)
  add_executable(bench-disk disk.cc)
  target_link_libraries(bench-disk PRIVATE ${nbd_library})
endif()

add_executable(bench-run run.cc)
target_link_libraries(bench-run PRIVATE farseal_posix)

add_executable(bench-patterns patterns.cc)

add_executable(bench-guest guest.cc)
add_executable(bench-guest-hello guest_hello.cc)
add_executable(bench-connections connections.cc)
foreach(program bench-guest bench-guest-hello bench-connections)
  target_link_options(${program} PRIVATE -static -Wl,--strip-debug)
endforeach()
add_subdirectory(model)
