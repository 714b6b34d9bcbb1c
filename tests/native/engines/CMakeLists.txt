add_native_test(engines_test
  SOURCES crc64_test.cc engine_test.cc gcm_residue_test.cc key_hygiene_test.cc known_answer_test.cc oracle.cc
    page_format_test.cc page_key_test.cc
  LIBRARIES farseal_gcrypt Threads::Threads)
# What is left of a key depends on the optimizer, so the engines' inline code is built as it is shipped.
target_compile_options(engines_test PRIVATE -O2)
