file(GLOB eviction_policies CONFIGURE_DEPENDS eviction/*.cc)
add_core_library(farseal_dilos counters.cc fault.cc fills.cc pager.cc prefetch.cc prefetcher.cc reclaim.cc resident_set.cc resize.cc
  side_table.cc slot_table.cc writes.cc ${eviction_policies})
target_link_libraries(farseal_dilos PUBLIC farseal_secure_path)
target_link_libraries(farseal_dilos_kernel PUBLIC farseal_secure_path_kernel)

add_core_library(farseal_forest freshness/forest.cc freshness/tree.cc)
target_link_libraries(farseal_forest PUBLIC farseal_dilos)
target_link_libraries(farseal_forest_kernel PUBLIC farseal_dilos_kernel)
