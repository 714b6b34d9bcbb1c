// What a guest holds of the shared folders, and the checks that keep it inside them.
#pragma once

#include <sys/stat.h>

#include <cerrno>
#include <memory>
#include <mutex>
#include <string>
#include <vector>

#include "base/bytes.h"
#include "base/posix/descriptor.h"

namespace farseal::cli {

struct Share {
  posix::Descriptor top;
  std::string place;  // in the guest
  bool is_read_only;
};

// Thrown to end a guest's call with that errno.
struct Refusal {
  int error;
};

template <typename Result>
Result or_refuse(Result result) {
  if (result < 0) throw Refusal{errno};
  return result;
}

inline void require(bool condition, int error) {
  if (!condition) throw Refusal{error};
}

// False for /proc, /sys and their kin, whose files reach into processes and devices.
bool holds_plain_files(int descriptor);

struct ShareHandle {
  ShareHandle(const Share& within, int descriptor, bool opened);

  int get() const { return file.get(); }
  struct stat status() const;
  // Leads to this very file, whatever has happened to its name, and no further if it is a link.
  std::string path() const;
  // Refuses one that a process of the host has moved out of its share. Returns its path there, with a slash
  // after each name.
  std::string require_inside() const;

  const Share& share;
  posix::Descriptor file;
  bool is_open;  // otherwise it is O_PATH's
  struct stat first_status;
};

// Any thread may call these. A handle that is closed lasts until the calls that use it have ended.
class ShareHandles {
 public:
  // Raises this process's limit on descriptors as far as it may.
  ShareHandles();

  // Refuses while the descriptors that are left are those that the rest of the launcher may need.
  void require_room();
  u32 add(std::shared_ptr<const ShareHandle> handle);
  std::shared_ptr<const ShareHandle> find(u32 number);
  void close(u32 number);

 private:
  std::mutex lock_;
  std::vector<std::shared_ptr<const ShareHandle>> handles_;
  std::vector<u32> free_numbers_;
  size_t most_;
  bool has_warned_ = false;
};

}  // namespace farseal::cli
