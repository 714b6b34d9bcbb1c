add_native_test(roce_test SOURCES connection_test.cc model_peer.cc packet_test.cc requester_test.cc LIBRARIES farseal_roce)

# The conformance suite with the kernel's RoCE for its rdma://. It needs a peer, so tests/test_soft_roce.py runs it.
if(HAVE_rdma)
  add_native_test(roce-conformance SOURCES packet_socket_transport.cc ../fabric/fabrics.cc LIBRARIES conformance farseal_roce)
  set_target_properties(roce-conformance PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR})
endif()
