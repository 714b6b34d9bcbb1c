// What an eviction policy sees and decides. To add one, write a file in this folder and give it a row in
// `eviction_policies` below.
#pragma once

#include <array>

#include "base/platform.h"

namespace farseal::dilos {

// Names a local page. Cells are numbered from 1 up to the highest cap that there has been, in pages.
using CellNumber = u32;

struct Admission {
  enum class Cause : u8 {
    fill,  // the page is new, and has no history
    miss,
    prefetch,
    kept,  // the policy chose the page, but the host could not let it go
  };

  Cause cause = Cause::fill;
  u8 note = 0;       // what the policy gave try_evict() for this page
  u64 distance = 0;  // how many pages have come in since then
};

// The local pages, while a policy chooses among them.
class Candidates {
 public:
  // Whether the page has been used since the last call. Always false on a host with no accessed bits.
  virtual bool take_accessed(CellNumber cell) = 0;
  // False if the page is busy. After true, the policy must forget the cell.
  virtual bool try_evict(CellNumber cell, u8 note) = 0;
  // A hint that the cell will be asked about soon.
  virtual void expect(CellNumber /*cell*/) {}

 protected:
  ~Candidates() = default;
};

// One thread calls at a time, and never on a fault's usual path: admissions are told in batches, always
// before the next choose(). Memory comes from the platform, as in a SparseArray.
class EvictionPolicy {
 public:
  virtual void admit(CellNumber cell, const Admission& admission) = 0;
  // The program has no more use for the page.
  virtual void remove(CellNumber cell) = 0;
  // Evicts `wanted` pages. It may give up once it has tried every page.
  virtual void choose(size_t wanted, Candidates& candidates) = 0;
  // The cap has moved, to so many pages.
  virtual void fit_to(u32 /*capacity*/) {}

 protected:
  ~EvictionPolicy() = default;
};

using MakePolicy = EvictionPolicy&(Platform& platform, u32 capacity);
MakePolicy make_refault_policy, make_clock_policy, make_fifo_policy;

struct NamedPolicy {
  const char* name;  // for --eviction
  MakePolicy* make;
};

// The first is the default.
inline constexpr std::array eviction_policies{
    NamedPolicy{"refault", make_refault_policy},
    NamedPolicy{"clock", make_clock_policy},
    NamedPolicy{"fifo", make_fifo_policy},
};

inline constexpr auto eviction_names = [] {
  std::array<const char*, eviction_policies.size()> names{};
  for (size_t index = 0; index < names.size(); ++index) names[index] = eviction_policies[index].name;
  return names;
}();

}  // namespace farseal::dilos
