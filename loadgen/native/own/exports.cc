// For farseal_loadgen/own/. A NULL or negative result leaves its reason for farseal_udp_failure(NULL).
#include "base/posix/error.h"
#include "farseal.h"
#include "loadgen/native/own/framed_protocol.h"
#include "loadgen/native/own/socket_pool.h"
#include "loadgen/native/own/tag_translator.h"
#include "loadgen/native/udp_runner.h"

using namespace farseal;
using namespace farseal::loadgen;

extern "C" {

// These two order the reader's accesses to the ring with the writer's.
FARSEAL_API u64 farseal_log_written(const ReplyLog* log) { return log->written; }
FARSEAL_API void farseal_log_free(ReplyLog* log, u64 read) { log->read = read; }

FARSEAL_API Translator* farseal_tags_create(ReplyLog* log) { return new TagTranslator(*log); }
FARSEAL_API void farseal_tags_destroy(Translator* translator) { delete translator; }

FARSEAL_API SocketPool* farseal_sockets_create(int connected, const SocketPool::Settings* settings,
                                               ReplyLog* log) {
  return posix::or_error<SocketPool*>(nullptr, [&] { return new SocketPool(connected, *settings, *log); });
}

// The pool is the runner's until that has stopped.
FARSEAL_API UdpRunner* farseal_sockets_start(SocketPool* pool, fabric::PacketClient* loop) {
  LoadLoop& own = *static_cast<LoadLoop*>(loop);
  return posix::or_error<UdpRunner*>(
      nullptr, [&] { return new UdpRunner(std::make_unique<SocketPoolPort>(*pool, own), own); });
}

FARSEAL_API double farseal_sockets_held_share(SocketPool* pool) {
  return posix::or_error<double>(-1, [&] { return pool->held_share(); });
}

FARSEAL_API void farseal_sockets_destroy(SocketPool* pool) { delete pool; }

// `hello_rule` is NULL if connections start with no hello.
FARSEAL_API StreamProtocol* farseal_framed_create(ReplyLog* log, size_t depth, const char* hello,
                                                  size_t hello_bytes, const void* hello_rule) {
  std::optional<FramedProtocol::Hello> greeting;
  if (hello_rule != nullptr) {
    greeting = {{hello, hello_bytes}, {}};
    std::memcpy(&greeting->rule, hello_rule, sizeof(EndRule));
  }
  return new FramedProtocol(*log, depth, std::move(greeting));
}

// The text lasts until this thread's next call.
FARSEAL_API const char* farseal_framed_unfinished(const StreamProtocol* protocol) {
  thread_local std::string text;
  text = static_cast<const FramedProtocol*>(protocol)->unfinished();
  return text.c_str();
}

FARSEAL_API void farseal_framed_destroy(StreamProtocol* protocol) { delete protocol; }
}
