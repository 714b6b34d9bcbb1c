add_native_test(parts_test
  SOURCES parts_test.cc ${PROJECT_SOURCE_DIR}/apps/reassembler.cc ${PROJECT_SOURCE_DIR}/apps/service.cc
  LIBRARIES farseal_load)
