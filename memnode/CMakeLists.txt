add_library(farseal_memnode STATIC embedded_node.cc truncation_guard.cc)
target_link_libraries(farseal_memnode PUBLIC farseal_posix)

add_library(farseal_daemon STATIC
  account.cc chunks/holdings.cc chunks/queue_pair_group.cc chunks/shelf.cc chunks/store.cc daemon.cc session_server.cc ledger.cc
  node_log.cc pool_memory.cc refusals.cc rnic/chain.cc rnic/windows.cc tcp_responder.cc tenancy.cc)
if(HAVE_rdma)
  target_sources(farseal_daemon PRIVATE verbs_responder.cc verbs_windows.cc)
else()
  target_sources(farseal_daemon PRIVATE verbs_absent.cc)
endif()
target_link_libraries(farseal_daemon PUBLIC farseal_memnode farseal_network farseal_verbs farseal_etcd)
