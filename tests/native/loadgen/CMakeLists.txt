add_native_test(load_loop_test SOURCES lanes_test.cc load_loop_test.cc long_run_test.cc LIBRARIES farseal_load)
add_native_test(udp_test SOURCES bridge_test.cc datagram_batch_test.cc timestamps_test.cc LIBRARIES farseal_udp)

file(GLOB parts CONFIGURE_DEPENDS *.cmake)
foreach(part IN LISTS parts)
  include(${part})
endforeach()
