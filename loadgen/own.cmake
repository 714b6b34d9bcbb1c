target_sources(farseal_load PRIVATE
  native/own/exports.cc native/own/framed_protocol.cc native/own/reply_end.cc native/own/reply_log.cc
  native/own/socket_pool.cc)
