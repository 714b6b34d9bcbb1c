// Does on the host what a guest asks of the shared folders, or refuses.
#pragma once

#include <span>

#include "cli/native/share_handles.h"
#include "launch/share_calls.h"

namespace farseal::cli {

class ShareOperations {
 public:
  using Data = std::span<u8, launch::ShareCall::data_bytes>;

  // `creation_mask` is this process's.
  ShareOperations(std::vector<Share> shares, u32 creation_mask)
      : shares_(std::move(shares)), creation_mask_(creation_mask) {}

  // Any thread may call this. The request is the caller's own copy; the guest may change the data at any
  // time.
  launch::ShareReply serve(const launch::ShareRequest& request, Data data);

 private:
  class Call;

  const std::vector<Share> shares_;
  const u32 creation_mask_;
  ShareHandles handles_;
};

}  // namespace farseal::cli
