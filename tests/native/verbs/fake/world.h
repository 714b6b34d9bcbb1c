// The fake's objects, which extend the libraries' public ones. One lock covers them all.
#pragma once

#include <infiniband/mlx5dv.h>
#include <infiniband/verbs.h>

#include <array>
#include <deque>
#include <functional>
#include <map>
#include <memory>
#include <mutex>
#include <optional>

#include "tests/native/verbs/fake_rdma.h"

namespace farseal::fake_rdma {

using Bytes = std::vector<u8>;
using KeyTag = std::array<char, 8>;

struct Card : ibv_device {
  Nic nic;

  bool is_mlx5() const { return nic.kind != Nic::Kind::plain && nic.kind != Nic::Kind::iwarp; }
  bool has_crypto() const {
    return nic.kind == Nic::Kind::single_block || nic.kind == Nic::Kind::multi_block;
  }
};

struct Context : ibv_context {
  bool devx = false;
  bool logged_in = false;
  int users = 0;
};

struct Domain : ibv_pd {
  int users = 0;
};

struct Region : ibv_mr {
  u64 iova = 0;
  unsigned access = 0;
};

// Of type 2.
struct Window : ibv_mw {
  u32 valid_key = 0;   // the library's copy is the caller's to keep up
  u32 queue_pair = 0;  // 0 while it is unbound
  ibv_mw_bind_info binding{};
};

struct Key {
  u32 number = 0;
  Domain* domain = nullptr;
  Bytes bytes;
  std::optional<KeyTag> tag;
};

struct Signature {
  u64 seed;
  size_t block_bytes;
  u8 check_mask;
};

struct Cipher {
  bool encrypts_on_send;
  bool signs_first;
  size_t unit_bytes;
  std::array<u8, 16> tweak;
  u32 key;
  KeyTag tag;
};

// What a configure leaves out stays as it was.
struct Setting {
  std::optional<u32> access;
  std::optional<std::vector<ibv_sge>> layout;
  std::optional<Signature> signature;
  std::optional<Cipher> cipher;
};

struct Mkey : mlx5dv_mkey {
  Domain* domain = nullptr;
  u32 flags = 0;
  size_t max_entries = 0;
  Setting setting;
  u64 configures = 0;
  u64 crc_register = 0;
  bool bad_crc_recorded = false;
  bool awaits_check = false;
  u32 last_queue_pair = 0;  // with the next, the last data request that named it
  u64 last_entry = 0;
};

struct Work {
  enum class Kind : u8 { read, write, configure, reload_seed, invalidate, bind, unbind };

  Kind kind = Kind::read;
  u64 id = 0;
  unsigned flags = 0;
  ibv_sge local{};  // only the key, unless it is a read or a write
  u32 remote_key = 0;
  u64 remote_address = 0;
  Setting setting{};
  ibv_mw_bind_info binding{};
  u64 entry = 0;  // its number in the send queue

  bool moves_data() const { return kind == Kind::read || kind == Kind::write; }
};

struct Completion {
  ibv_wc public_part{};
  u64 entry = 0;
  u32 checked_mkey = 0;  // of a READ whose CRC was checked
  bool bad_crc = false;
};

struct CompletionQueue : ibv_cq {
  std::deque<Completion> waiting;
  size_t bad_crcs = 0;  // each of which takes a place of its own
  bool overrun = false;
  int users = 0;
};

// Between ibv_wr_start() and ibv_wr_complete().
struct Batch {
  std::vector<Work> works;
  int error = 0;
  int setters_due = 0;
  bool data_due = false;
};

struct QueuePair : ibv_qp_ex, mlx5dv_qp_ex {
  ibv_qp_cap sizes{};
  bool signals_all = false;
  u64 builders = 0;
  bool configures = false;
  bool scatters_to_cqe = true;

  unsigned access = 0;
  u32 peer = 0;
  int reads_sent = 0;
  int reads_served = 0;

  std::optional<Batch> batch;
  std::vector<Work> posted;  // and not yet run
  u64 entries_posted = 0;
  u64 entries_freed = 0;  // by polling their completion, or a later one
};

struct World {
  World();

  std::mutex mutex;
  std::vector<std::unique_ptr<Card>> cards;
  std::map<u32, Region*> regions;
  std::map<u32, Window*> windows;  // by index
  std::map<u32, Mkey*> mkeys;
  std::map<u32, Key*> keys;
  std::map<u32, QueuePair*> queue_pairs;
  u32 next_number = 0x100;  // for all of those, so that no stale one is ever valid

  size_t lockable_bytes = ~size_t{0};
  bool stalled = false;
  std::span<const u8> watched;
  Census census;
  std::vector<std::string> violations;
};

World& world();
[[nodiscard]] inline std::unique_lock<std::mutex> lock_world() { return std::unique_lock(world().mutex); }

// The rest need the lock.

// Records it, and returns `error`.
int violation(const std::string& rule, int error = EINVAL);

inline std::nullptr_t refuse(int error) {
  errno = error;
  return nullptr;
}

template <typename Object>
Object* make() {
  ++world().census.objects;
  return new Object{};
}

template <typename Object>
int unmake(Object* object) {
  --world().census.objects;
  delete object;
  return 0;
}

template <typename Object>
Object* find(const std::map<u32, Object*>& objects, u32 number) {
  const auto found = objects.find(number);
  return found == objects.end() ? nullptr : found->second;
}

inline Context& context_of(ibv_context* context) { return *static_cast<Context*>(context); }
inline Card& card_of(ibv_context* context) { return *static_cast<Card*>(context->device); }
inline QueuePair& queue_pair_of(ibv_qp* base) {
  return *static_cast<QueuePair*>(reinterpret_cast<ibv_qp_ex*>(base));
}

// verbs.cc
int mask_required_for(ibv_qp_state state);
Context* open_context(ibv_device* device);
QueuePair* create_queue_pair(ibv_pd* domain, const ibv_qp_init_attr& wanted);

// send_queue.cc
int post_send(ibv_qp* base, ibv_send_wr* chain, ibv_send_wr** refused);
void attach_builders(QueuePair& queue_pair);
bool is_in_flight(const Mkey& mkey);

// windows.cc
ibv_mw* allocate_window(ibv_pd* domain, ibv_mw_type type);
int free_window(ibv_mw* base);
bool change_window(const QueuePair& queue_pair, const Work& work);
// Empty if the key is no window's that allows it.
std::span<u8> reach_through_window(const QueuePair& responder, const Work& work, unsigned access);
size_t count_windows(const std::function<bool(const Window&)>& matches);

// engine.cc
void run(QueuePair& queue_pair);
int poll_cq(ibv_cq* base, int most, ibv_wc* found);

}  // namespace farseal::fake_rdma
