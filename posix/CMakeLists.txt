add_library(farseal_posix STATIC mapping.cc socket.cc threads.cc)
target_link_libraries(farseal_posix PUBLIC Threads::Threads)
