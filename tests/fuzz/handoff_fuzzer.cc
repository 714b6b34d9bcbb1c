// What reaches a hand-off's receiver: a stranger's bytes, forged messages, and an admitted node's manifest.
#include <thread>

#include "base/posix/error.h"
#include "extensions/handoff/manifest.h"
#include "tests/fuzz/input.h"

using namespace farseal;
using namespace farseal::handoff;
using fuzz::require;
using Role = SealedLink::Role;

namespace {

constexpr u64 patience_ns = 60'000'000'000;
constexpr u64 room_bytes = 256 * mib;

enum class Sender : u8 { admitted, forger, stranger };

const pki::Trust& trust() {
  static const pki::Identity root = pki::Identity::create_root("test");
  static const pki::Trust own = [] {
    pki::Identity node{pki::generate_key(), nullptr};
    node.certificate = root.issue(*node.key, "node", 2);
    return pki::Trust(node, *root.certificate);
  }();
  return own;
}

// The count that goes ahead of it may be a lie.
template <typename Item>
void send_list(SealedLink& link, fuzz::Input& input) {
  std::vector<Item> items(input.next<u8>() % 16);
  link.send(items.size() + input.next<u32>());
  for (Item& item : items) item = input.next<Item>();
  link.send_bytes(SealedLink::bytes_of(items));
}

void send_manifest(SealedLink& link, fuzz::Input& input) {
  Root root;
  root.mode = static_cast<Mode>(input.next<u8>());
  root.bytes = input.next<u64>();
  for (PageKeyBytes& key : std::span(root.keys).first(4)) key.length = input.next<u8>();
  link.send_bytes({reinterpret_cast<const u8*>(&root), sizeof(root)});
  send_list<Run>(link, input);
  send_list<fabric::Loan>(link, input);
  link.send_raw(std::vector<u8>(input.next<u16>() % 4096 * sizeof(freshness::StoredNode)));
}

void speak(Sender sender, posix::Descriptor socket, fuzz::Input input) {
  if (sender == Sender::stranger) return fuzz::finish(socket.get(), input.take_all());
  SealedLink link(std::move(socket), trust(), Role::caller, patience_ns);
  sender == Sender::forger ? link.send_raw(input.take_all()) : send_manifest(link, input);
}

// All that the receiver goes on to rely on.
void use(const Manifest& manifest) {
  u64 next_page = 0;
  for (const Run& run : manifest.runs) {
    require(run.page >= next_page && run.page < (next_page = run.page + run.count) &&
            next_page - 1 <= (manifest.root.bytes - 1) / page_bytes && manifest.root.bytes != 0);
    const u8 key_bytes = manifest.root.keys.at(run.epoch).length;
    require(key_bytes != 0 && key_bytes <= secure::xts256_key_bytes);
  }
  const std::vector<dilos::Slot> slots = manifest.slots();
  const std::vector<u64> extents = manifest.extents();
  require(slots.size() == manifest.epochs().size() && slots.size() * secure::sealed_bytes <= room_bytes);
  for (const dilos::Slot slot : slots) {
    require(slot != dilos::no_slot && u64{slot} * secure::sealed_bytes <= room_bytes &&
            std::ranges::binary_search(extents, (slot - 1) / fabric::slots_per_extent) &&
            manifest.tweak_of(slot).page_id == slot);
  }
}

}  // namespace

// The first byte says who sends the rest, and how deep the receiver's trees are.
extern "C" int LLVMFuzzerTestOneInput(const u8* data, size_t size) {  // NOLINT(readability-identifier-naming)
  fuzz::Input input(data, size);
  const auto choice = input.next<u8>();
  const auto sender = static_cast<Sender>(choice % 3);
  fuzz::SocketPair sockets;
  const std::jthread peer(
      [&] { posix::or_error(false, [&] { return speak(sender, std::move(sockets.theirs), input), true; }); });

  Manifest manifest(1 + choice / 3 % freshness::deepest);
  try {
    SealedLink link(std::move(sockets.ours), trust(), Role::listener, patience_ns);
    require(sender != Sender::stranger);
    manifest.receive(link, room_bytes);
  } catch (const std::runtime_error& error) {
    require(std::string_view(error.what()) != "no answer");
    return 0;
  }
  require(sender == Sender::admitted);
  use(manifest);
  return 0;
}
