add_native_test(library_test SOURCES library_test.cc from_c.c LIBRARIES farseal)
