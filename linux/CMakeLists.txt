# Apart from the rest, because `farseal page` and the benchmarks want a host but not our signal handling.
add_library(farseal_process_host STATIC attachment.cc pin_test.cc process_platform.cc stats_file.cc stop.cc
  transfer_wait.cc unpinned_holders.cc userfault.cc userfault_ranges.cc writer_threads.cc)
target_link_libraries(farseal_process_host PUBLIC farseal_launch farseal_rnic_driver farseal_dilos)

add_library(farseal_runtime OBJECT
  chained_signal.cc evictor.cc evictor_copy.cc fault_messages.cc fault_signal.cc fault_thread.cc grace_period.cc
  harmless_calls.cc keeper.cc lender.cc message_wait.cc process_host.cc raw_call_detector.cc
  region_map.cc runtime.cc signal_return.cc system_call_watch.cc watcher.cc worker.cc
  fork/fork_handlers.cc fork/heir.cc fork/origin.cc fork/snapshot.cc
  interpose/locks.cc interpose/rebind.cc interpose/signals.cc interpose/sleep.cc interpose/system_calls.cc
  interpose/transfers.cc)
target_link_libraries(farseal_runtime PUBLIC farseal_process_host farseal_adios ${CMAKE_DL_LIBS})

add_library(farseal SHARED api.cc remote_api.cc)
target_link_libraries(farseal PRIVATE farseal_runtime)
# Bound at load and never unloaded, since its signal handlers stay installed.
target_link_options(farseal PRIVATE -Wl,-z,now -Wl,-z,nodelete -Wl,--no-undefined)
set_target_properties(farseal PROPERTIES SOVERSION 1)

add_subdirectory(run)
