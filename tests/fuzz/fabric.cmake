set(sources
  fabric/cluster/resolver.cc fabric/cluster/session.cc fabric/wire/node_address.cc fabric/tcp/control_socket.cc fabric/tcp/tcp_channel.cc
  crypto/cmac.cc fabric/wire/conversation.cc fabric/wire/tenant.cc fabric/wire/tenant_session.cc memnode/session_server.cc memnode/ledger.cc memnode/pool_memory.cc
  fabric/wire/credential.cc memnode/account.cc memnode/node_log.cc memnode/refusals.cc
  memnode/chunks/holdings.cc memnode/chunks/queue_pair_group.cc memnode/chunks/shelf.cc memnode/chunks/store.cc
  memnode/rnic/chain.cc memnode/rnic/windows.cc memnode/tcp_responder.cc memnode/tenancy.cc memnode/truncation_guard.cc base/posix/mapping.cc base/posix/socket.cc base/posix/deadline.cc base/posix/signal_safe.cc
  base/posix/threads.cc base/posix/word_file.cc crypto/cpu_features.cc)
list(TRANSFORM sources PREPEND ${root}/)
add_library(protocol STATIC ${sources})

add_fuzzer(node LIBRARIES protocol)
add_fuzzer(tenant LIBRARIES protocol)

add_fuzzer(rings LIBRARIES protocol SOURCES
  fabric/rnic/driver.cc fabric/rnic/forwarder.cc fabric/rnic/requester.cc crypto/page_key.cc)
# The sanitizer cannot see an index that strays from one array of the device's memory into the next.
target_compile_definitions(rings_fuzzer PRIVATE _GLIBCXX_ASSERTIONS)

find_package(nlohmann_json 3.10 REQUIRED)
add_fuzzer(etcd SOURCES fabric/etcd/entry.cc fabric/etcd/etcd.cc LIBRARIES nlohmann_json::nlohmann_json resolv)

find_library(GCRYPT_LIBRARY gcrypt REQUIRED)
add_fuzzer(typed SOURCES fabric/etcd/address.cc fabric/verbs/nic_keys.cc
  LIBRARIES protocol ${GCRYPT_LIBRARY})

add_fuzzer(roce LIBRARIES protocol SOURCES
  fabric/roce/connection.cc fabric/roce/device.cc fabric/roce/icrc.cc fabric/roce/packet.cc fabric/roce/requester.cc)
target_compile_definitions(roce_fuzzer PRIVATE _GLIBCXX_ASSERTIONS)
