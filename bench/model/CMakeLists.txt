add_executable(bench-model main.cc ring_costs.cc)
target_link_libraries(bench-model PRIVATE farseal_model farseal_process_host)
