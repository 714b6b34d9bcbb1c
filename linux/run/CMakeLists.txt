add_executable(farseal-run
  agent.cc fault_server.cc filter.cc front.cc job_host.cc kernel.cc lifecycle.cc main.cc memory_calls.cc placement.cc
  program.cc space.cc space_eviction.cc status_socket.cc supervisor.cc tracee.cc)
target_link_libraries(farseal-run PRIVATE farseal_process_host)
