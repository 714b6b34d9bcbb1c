target_sources(farseal_load PRIVATE native/splitting_port.cc)
