// On RDMA a window is good for one connection, so each connection has keys of its own.
#pragma once

#include <array>
#include <atomic>
#include <memory>

#include "fabric/wire/chunk_messages.h"

namespace farseal::fabric {

// A radix tree by chunk, since a node may name any of millions. Only find() is safe on the fault path, or on
// any thread but the member's.
class WindowKeys {
 public:
  // Nobody may be in find().
  void forget_all() { root_ = std::make_unique<Branch<Branch<Leaf>>>(); }
  bool exists() const { return root_ != nullptr; }

  // A key of 0 is none.
  void set(wire::Handle handle, u32 key) {
    Leaf& leaf = root_->provide(digit(handle, 2)).provide(digit(handle, 1));
    leaf[digit(handle, 0)].store(u64{handle} << 32 | key, std::memory_order_release);
  }

  u32 find(wire::Handle handle) const {
    const Branch<Leaf>* branch = exists() ? root_->find(digit(handle, 2)) : nullptr;
    const Leaf* leaf = branch != nullptr ? branch->find(digit(handle, 1)) : nullptr;
    const u64 both = leaf != nullptr ? (*leaf)[digit(handle, 0)].load(std::memory_order_acquire) : 0;
    return both >> 32 == handle ? static_cast<u32>(both) : 0;
  }

 private:
  static constexpr unsigned digit_bits = 8;
  static constexpr size_t fan_out = size_t{1} << digit_bits;
  static_assert(wire::tag_bits + 3 * digit_bits == 8 * sizeof(wire::Handle));

  static size_t digit(wire::Handle handle, unsigned level) {
    return (handle >> (wire::tag_bits + level * digit_bits)) % fan_out;
  }

  using Leaf = std::array<std::atomic<u64>, fan_out>;

  template <typename Child>
  class Branch {
   public:
    ~Branch() {
      for (const std::atomic<Child*>& child : children_) delete child.load();
    }
    Child* find(size_t index) const { return children_[index].load(std::memory_order_acquire); }
    Child& provide(size_t index) {
      if (find(index) == nullptr) children_[index].store(new Child{}, std::memory_order_release);
      return *find(index);
    }

   private:
    std::array<std::atomic<Child*>, fan_out> children_{};
  };

  std::unique_ptr<Branch<Branch<Leaf>>> root_;
};

}  // namespace farseal::fabric
