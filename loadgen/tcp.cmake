target_sources(farseal_load PRIVATE native/record_history.cc native/tcp_client.cc native/tcp_port.cc)
