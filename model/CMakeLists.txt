add_library(farseal_model STATIC applications.cc experiments.cc nic.cc node.cc timeline.cc)
target_link_libraries(farseal_model PUBLIC farseal_adios farseal_rnic_driver farseal_rnic_engine)
add_executable(model main.cc)
target_link_libraries(model PRIVATE farseal_model)
