// The chunks behind the pager's extents, for a machine that pages over its own NIC. It keeps a spare, and
// as many as the pager should have in reserve. Nothing here blocks, and all of it needs the network's lock.
#pragma once

#include "base/sparse_array.h"
#include "unikernel/net/node_line.h"
#include "unikernel/net/node_session.h"

namespace farseal::kernel {

class NodeChunks {
 public:
  struct Place {
    u64 address;
    u32 key;
    wire::Handle handle;
  };

  NodeChunks(Platform& platform, NodeSession& session);

  void advance();
  // Where a place in the pager's row of slots is, once the node has given a chunk for it.
  std::optional<Place> locate(u64 remote);
  void release(u64 remote);

 private:
  void allocate(u64 reserve);
  void free_surplus(u64 reserve);
  void note_strays(const wire::Listing& listing);
  bool is_in_doubt() const { return survey_ || stray_count_ != 0; }

  NodeSession& session_;
  NodeLine allocating_;
  NodeLine freeing_;
  SparseArray<Place, 32> extents_;
  SparseArray<Place, 32> spares_;
  u64 spare_count_ = 0;

  // A request or its answer can be lost with a connection. So after each break the node lists our chunks, and
  // those that we do not know of are freed.
  SparseArray<wire::Handle, 32 - wire::tag_bits> held_;  // by index
  u32 generation_ = 0;
  std::optional<wire::Survey> survey_;
  decltype(wire::Listing::handles) strays_{};
  size_t stray_count_ = 0;

  bool was_used_ = false;
  bool is_awaited_ = false;
  bool asked_in_need_ = false;
  bool is_short_ = false;
  u64 rest_until_ns_ = 0;
};

}  // namespace farseal::kernel
