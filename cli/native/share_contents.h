// One call of a guest's on a handle, and those operations that use what a file or folder holds.
#pragma once

#include <cstring>
#include <span>

#include "cli/native/share_handles.h"
#include "launch/share_calls.h"

namespace farseal::cli {

// Its methods throw Refusal.
class CallOnHandle {
 protected:
  using Data = std::span<u8, launch::ShareCall::data_bytes>;
  using Handle = std::shared_ptr<const ShareHandle>;

  CallOnHandle(const launch::ShareRequest& request, Data data, launch::ShareReply& reply)
      : request_(request), data_(data), reply_(reply) {}

  // For `resize`, and the operations that need an open handle. The caller has seen that the share allows it.
  i64 on_contents();

  bool is(u32 type) const { return (subject_->first_status.st_mode & S_IFMT) == type; }
  size_t length() const {
    require(request_.length <= data_.size(), EINVAL);
    return request_.length;
  }
  template <typename Value>
  i64 put(const Value& value) const {
    std::memcpy(data_.data(), &value, sizeof(value));
    return 0;
  }

  const launch::ShareRequest& request_;
  Data data_;
  launch::ShareReply& reply_;
  Handle subject_;

 private:
  off_t offset() const;
  void prepare_to_write() const;
  i64 resize() const;
  i64 read() const;
  i64 write();
  i64 write_back() const;
  i64 control_range(int command) const;
};

}  // namespace farseal::cli
