add_native_test(engines_test
  SOURCES crc64_test.cc engine_test.cc key_hygiene_test.cc known_answer_test.cc oracle.cc page_key_test.cc
  LIBRARIES farseal_gcrypt Threads::Threads)
