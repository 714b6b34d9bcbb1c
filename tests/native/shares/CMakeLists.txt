add_native_test(shares_test
  SOURCES changed_bytes_test.cc operations_test.cc ${PROJECT_SOURCE_DIR}/cli/native/changed_bytes.cc
    ${PROJECT_SOURCE_DIR}/cli/native/share_contents.cc
    ${PROJECT_SOURCE_DIR}/cli/native/share_handles.cc
    ${PROJECT_SOURCE_DIR}/cli/native/share_operations.cc
  LIBRARIES farseal_posix)
