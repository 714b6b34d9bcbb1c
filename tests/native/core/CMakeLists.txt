add_native_test(core_test
  SOURCES containers_test.cc dispatch_test.cc eviction_test.cc flush_schedule_test.cc forest_test.cc pager_test.cc
    prefetch_test.cc resize_test.cc rnic_test.cc route_chooser_test.cc secure_path_test.cc side_table_test.cc
    spin_account_test.cc writes_test.cc yield_test.cc
    ${PROJECT_SOURCE_DIR}/unikernel/memory/region_list.cc
  LIBRARIES farseal_adios farseal_forest farseal_rnic_driver farseal_rnic_engine)
