target_sources(farseal_load PRIVATE native/rocksdb_translator.cc)
