add_native_test(chunks_test
  SOURCES engine_test.cc remote_test.cc sealed_test.cc
  LIBRARIES kv_store farseal_cluster farseal_daemon)
