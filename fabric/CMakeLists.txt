add_core_library(farseal_rnic_driver rnic/driver.cc)

add_library(farseal_rnic_thread STATIC rnic/engine.cc)
target_link_libraries(farseal_rnic_thread PUBLIC farseal_posix)
add_library(farseal_rnic_engine STATIC rnic/forwarder.cc rnic/mapped_link.cc rnic/requester.cc)
target_link_libraries(farseal_rnic_engine PUBLIC farseal_gcrypt farseal_rnic_thread)

add_core_library(farseal_wire wire/conversation.cc wire/tenant.cc wire/tenant_session.cc)
target_link_libraries(farseal_wire PUBLIC farseal_crypto)
target_link_libraries(farseal_wire_kernel PUBLIC farseal_crypto_kernel)

# What both ends of a network need.
set(network_sources tcp/control_socket.cc tcp/tcp_transport.cc wire/node_address.cc)
add_library(farseal_network STATIC ${network_sources} tcp/tcp_channel.cc wire/credential.cc)
target_link_libraries(farseal_network PUBLIC farseal_wire farseal_posix)

set(cluster_sources
  cluster/allocator.cc cluster/attendance.cc cluster/checker.cc cluster/cluster.cc cluster/contents.cc
  cluster/extents.cc cluster/lending.cc cluster/member.cc cluster/member_speed.cc cluster/member_state.cc cluster/reporter.cc
  cluster/member_supply.cc cluster/providers.cc cluster/queue.cc
  cluster/queue_issue.cc cluster/rebuilder.cc cluster/roster.cc cluster/session.cc cluster/start.cc)
add_library(farseal_cluster STATIC ${cluster_sources} cluster/resolver.cc
  blocks/block_sealer.cc blocks/remote_memory.cc blocks/sealed_blocks.cc blocks/silence_log.cc)
target_link_libraries(farseal_cluster PUBLIC farseal_network farseal_verbs farseal_etcd farseal_gcrypt)

# The same cluster for a machine that boots by itself, where unikernel/hosted/ stands in for Linux.
add_hosted_kernel_library(farseal_cluster_kernel STATIC
  ${cluster_sources} ${network_sources} ../base/posix/deadline.cc)
set_target_properties(farseal_cluster_kernel PROPERTIES EXPORT_COMPILE_COMMANDS OFF)
target_link_libraries(farseal_cluster_kernel PUBLIC farseal_wire_kernel)

add_subdirectory(etcd)
add_subdirectory(packets)
add_subdirectory(roce)
add_subdirectory(verbs)
