add_native_test(tracee_test
  SOURCES tracee_test.cc ${PROJECT_SOURCE_DIR}/linux/run/proc.cc ${PROJECT_SOURCE_DIR}/linux/run/tracee.cc
  LIBRARIES farseal_process_host)
