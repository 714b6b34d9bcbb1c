# The conformance suite is built once, and linked with the real RDMA libraries and with the fake ones.
add_library(conformance OBJECT conformance_test.cc)
target_compile_options(conformance PRIVATE ${NATIVE_TEST_OPTIONS})
target_link_libraries(conformance PUBLIC farseal_cluster farseal_daemon farseal_rnic_driver farseal_rnic_engine)

add_native_test(fabric_test SOURCES fabrics.cc parts_test.cc tenant_session_test.cc LIBRARIES conformance)
if(HAVE_rdma)
  add_native_test(fake_fabric_test SOURCES fake_fabrics.cc LIBRARIES conformance fake_rdma)
endif()
