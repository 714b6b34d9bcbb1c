add_library(farseal_disk STATIC sealed_disk.cc shared_queue.cc)
target_link_libraries(farseal_disk PUBLIC farseal_process_host)

if(HAVE_nbdkit)
  add_library(nbdkit-farseal-plugin MODULE plugin.cc swap_guard.cc swapoff_watch.cc)
  set_target_properties(nbdkit-farseal-plugin PROPERTIES PREFIX "")
  # Bound at load, so that no request waits for the linker; and never unloaded, since its threads run on.
  target_link_options(nbdkit-farseal-plugin PRIVATE -Wl,-z,now -Wl,-z,nodelete)
  target_link_libraries(nbdkit-farseal-plugin PRIVATE farseal_disk)
endif()
