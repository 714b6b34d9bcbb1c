add_executable(farseal-run
  agent.cc core_dump.cc descriptor_calls.cc fault_queue.cc fault_server.cc fault_server_calls.cc fault_workers.cc
  filter.cc front.cc job_host.cc kernel.cc late_agents.cc lifecycle.cc main.cc memory_calls.cc memory_census.cc
  memory_locks.cc outside_memory.cc own_userfaults.cc pagemap.cc placement.cc proc.cc program.cc resizing.cc
  sandbox.cc service.cc signal_relay.cc signal_stops.cc
  space.cc space_eviction.cc space_pins.cc space_removals.cc space_start.cc spare_cores.cc starvation_guard.cc
  supervisor.cc tracee.cc)
target_link_libraries(farseal-run PRIVATE farseal_process_host)

add_executable(farseal-launcher launcher.cc short_cut.cc)
target_link_libraries(farseal-launcher PRIVATE farseal_option_table)
set_target_properties(farseal-launcher PROPERTIES OUTPUT_NAME farseal RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/bin)
add_dependencies(farseal-run farseal-launcher)
