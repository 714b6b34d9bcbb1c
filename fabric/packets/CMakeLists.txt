add_library(farseal_udp STATIC bridge.cc datagram_batch.cc)
