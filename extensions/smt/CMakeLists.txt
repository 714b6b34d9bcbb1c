add_library(farseal_smt_core STATIC
  credentials.cc endpoint.cc endpoint_client.cc endpoint_server.cc inbox.cc packet.cc record_nic.cc records.cc secrets.cc
  session.cc socket.cc station.cc ticket.cc tls_handshake.cc transport.cc transport_client.cc transport_server.cc zero_rtt.cc)
target_link_libraries(farseal_smt_core PUBLIC farseal_pki farseal_rnic_thread)

add_library(farseal_smt_services STATIC bridge.cc proxy_entrance.cc proxy_exit.cc proxy_io.cc)
target_link_libraries(farseal_smt_services PUBLIC farseal_smt_core)

add_library(farseal_smt_api OBJECT api.cc ticket_source.cc)
target_link_libraries(farseal_smt_api PUBLIC farseal_smt_core OpenSSL::SSL resolv)

add_library(farseal-smt SHARED)
target_link_libraries(farseal-smt PRIVATE farseal_smt_api)
target_link_options(farseal-smt PRIVATE -Wl,--no-undefined)
set_target_properties(farseal-smt PROPERTIES SOVERSION 1)
