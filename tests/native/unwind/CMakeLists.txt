if(NOT TARGET farseal_unwind)
  add_subdirectory(${PROJECT_SOURCE_DIR}/unikernel/unwind ${PROJECT_BINARY_DIR}/unikernel/unwind)
endif()
add_native_test(unwind_test SOURCES backtrace_test.cc damage_test.cc frames.S own_process.cc
  LIBRARIES farseal_unwind Threads::Threads ${CMAKE_DL_LIBS})
