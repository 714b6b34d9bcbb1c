add_library(farseal_posix STATIC
  deadline.cc emergency_memory.cc mapping.cc signal_safe.cc socket.cc swap_path.cc threads.cc word_file.cc)
target_link_libraries(farseal_posix PUBLIC Threads::Threads)
