add_native_test(smt_test SOURCES keys_test.cc records_test.cc transport_test.cc LIBRARIES farseal_smt_core OpenSSL::SSL)
