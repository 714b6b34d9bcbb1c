add_library(farseal_posix STATIC mapping.cc threads.cc)
target_link_libraries(farseal_posix PUBLIC Threads::Threads)
