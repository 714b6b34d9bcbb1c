add_fuzzer(store_replies SOURCES loadgen/native/memcached.cc loadgen/native/record_history.cc loadgen/native/redis.cc
  loadgen/native/store.cc)
