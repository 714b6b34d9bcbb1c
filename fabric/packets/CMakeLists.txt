add_library(farseal_udp STATIC bridge.cc)
