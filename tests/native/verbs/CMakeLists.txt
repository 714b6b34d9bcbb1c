if(NOT HAVE_rdma)
  return()
endif()

# Link it to a program directly. As objects, its definitions win over the real libraries wherever those come
# on the command line, and --as-needed then leaves the real ones out.
add_library(fake_rdma OBJECT
  fake/connection_manager.cc fake/engine.cc fake/mlx5.cc fake/send_queue.cc fake/verbs.cc fake/windows.cc
  fake/world.cc)
set_target_properties(fake_rdma PROPERTIES CXX_VISIBILITY_PRESET default)
target_compile_options(fake_rdma PRIVATE ${NATIVE_TEST_OPTIONS})
target_link_libraries(fake_rdma PUBLIC ${GCRYPT_LIBRARY} Threads::Threads)
target_link_options(fake_rdma INTERFACE -Wl,--as-needed)

add_native_test(verbs_test
  SOURCES data_path_test.cc fake_rules_test.cc fall_back_test.cc nic_keys_test.cc offload_test.cc plain_test.cc
    windows_test.cc
  LIBRARIES fake_rdma farseal_cluster farseal_daemon farseal_rnic_driver farseal_rnic_engine farseal_secure_path)

add_executable(check-fake-nic)
target_link_libraries(check-fake-nic PRIVATE check_nic_objects fake_rdma)

# With the real libraries.
add_executable(foreign-keys foreign_keys.cc)
target_link_libraries(foreign-keys PRIVATE farseal_cluster)

set_target_properties(check-fake-nic foreign-keys PROPERTIES
  RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests/programs)
