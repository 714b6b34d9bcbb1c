find_library(ISAL_LIBRARY isal REQUIRED)
add_executable(bench-seal seal.cc)
target_link_libraries(bench-seal PRIVATE farseal_engines ${GCRYPT_LIBRARY} ${ISAL_LIBRARY})

add_executable(bench-fault fault.cc)
target_link_libraries(bench-fault PRIVATE farseal farseal_process_host)
