add_library(farseal_load OBJECT
  native/exports.cc native/load_loop.cc native/packet_capture.cc native/smt_port.cc native/udp_port.cc native/udp_runner.cc)
target_link_libraries(farseal_load PUBLIC farseal_smt_core farseal_udp OpenSSL::SSL)

file(GLOB parts CONFIGURE_DEPENDS *.cmake)
foreach(part IN LISTS parts)
  include(${part})
endforeach()
