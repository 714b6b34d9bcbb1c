// A server's replies to the load generator. However they are cut into reads, they get the same verdicts.
#include <vector>

#include "loadgen/native/store_protocols.h"
#include "tests/fuzz/input.h"

using namespace farseal;
using namespace farseal::loadgen;
using apps::Operation;
using fuzz::require;

namespace {

constexpr u64 records = 4;

template <typename Server>
std::string transcript(std::span<const u8> asked, std::string_view replies, size_t read_bytes) {
  RecordHistory history({.present = records, .updatable = records, .writer = 1});
  Server store({&history, "k:", "index", nullptr, 1, apps::least_value_bytes, 8});
  std::string said;
  const std::unique_ptr<Conversation> conversation = store.converse();
  constexpr std::array operations{Operation::get, Operation::set, Operation::insert, Operation::rmw,
                                  Operation::scan};
  size_t verdicts = 0;
  try {
    for (const u8 byte : asked) {
      const apps::Header header{apps::request_magic, 1, operations[byte % operations.size()], {}, byte};
      conversation->ask({header, byte / 8U % records, 2}, said);
    }
    for (size_t used = 0, come = 0; come < replies.size();) {
      come = std::min(come + read_bytes, replies.size());
      while (used < come) {
        const Conversation::Heard heard = conversation->hear(replies.substr(used, come - used), said);
        require(heard.bytes <= come - used && (heard.bytes > 0 || !heard.verdict));
        if (heard.bytes == 0) break;
        used += heard.bytes;
        if (!heard.verdict) continue;
        require(++verdicts <= asked.size());
        said += heard.verdict->is_right ? "right" : "wrong";
      }
    }
  } catch (const std::runtime_error& error) {
    said += error.what();
  }
  return said;
}

template <typename Server>
void check(std::span<const u8> asked, std::string_view replies) {
  require(transcript<Server>(asked, replies, 1) == transcript<Server>(asked, replies, replies.size()));
}

}  // namespace

// A count of requests, a byte for each, and then the replies.
extern "C" int LLVMFuzzerTestOneInput(const u8* data, size_t size) {  // NOLINT(readability-identifier-naming)
  fuzz::Input input(data, size);
  const std::span<const u8> asked = input.take(input.next<u8>() % 8);
  const std::span<const u8> rest = input.take_all();
  const std::string_view replies(reinterpret_cast<const char*>(rest.data()), rest.size());
  check<Redis>(asked, replies);
  check<Memcached>(asked, replies);
  return 0;
}
