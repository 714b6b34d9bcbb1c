add_core_library(farseal_rnic_driver rnic/driver.cc)

add_library(farseal_rnic_engine STATIC mapped_link.cc rnic/engine.cc rnic/requester.cc)
target_link_libraries(farseal_rnic_engine PUBLIC farseal_gcrypt farseal_posix)

add_subdirectory(udp)
