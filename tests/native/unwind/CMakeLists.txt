add_native_test(unwind_test SOURCES backtrace_test.cc damage_test.cc frames.S own_process.cc
  LIBRARIES farseal_unwind Threads::Threads ${CMAKE_DL_LIBS})
