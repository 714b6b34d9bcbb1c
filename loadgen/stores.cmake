target_sources(farseal_load PRIVATE native/memcached.cc native/redis.cc native/store.cc native/store_exports.cc)
