add_native_test(shares_test
  SOURCES operations_test.cc ${PROJECT_SOURCE_DIR}/cli/native/share_handles.cc
    ${PROJECT_SOURCE_DIR}/cli/native/share_operations.cc
  LIBRARIES farseal_posix)
