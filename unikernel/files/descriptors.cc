#include "unikernel/files/descriptors.h"

#include <algorithm>

#include "unikernel/files/locks.h"
#include "unikernel/hosted/fibers.h"
#include "unikernel/memory/program_memory.h"
#include "unikernel/process/limits.h"
#include "unikernel/support/late.h"

namespace farseal::kernel {
namespace {

struct Descriptor {
  File* file;  // retained
  bool closes_on_exec;
};

constinit Late<Buffer> storage;  // zeros are an empty one
u32 lowest_free;                 // or lower

std::span<Descriptor> table() { return storage->as<Descriptor>(); }

void let_go(File& file) {
  release_process_locks(file);
  file.release();
  run_fibers_now_and_then();  // one call may close them all
}

}  // namespace

u32 descriptor_limit() { return soft_limit(RLIMIT_NOFILE); }
u32 descriptor_end() { return table().size(); }

Ref<File> find_file(int descriptor) {
  return static_cast<u32>(descriptor) < table().size() ? table()[descriptor].file : nullptr;
}

Ref<File> find_usable_file(int descriptor) {
  const Ref<File> file = find_file(descriptor);
  return file && (file->flags & O_PATH) == 0 ? file : nullptr;
}

bool has_free_descriptor() {
  while (lowest_free < table().size() && table()[lowest_free].file != nullptr) ++lowest_free;
  return lowest_free < descriptor_limit();
}

i64 add_descriptor(const Ref<File>& file, bool close_on_exec, u32 lowest) {
  if (!has_free_descriptor()) return -EMFILE;
  u32 number = std::max(lowest, lowest_free);
  while (number < table().size() && table()[number].file != nullptr) ++number;
  return number < descriptor_limit() ? replace_descriptor(static_cast<int>(number), file, close_on_exec)
                                     : -EMFILE;
}

i64 replace_descriptor(int descriptor, const Ref<File>& file, bool close_on_exec) {
  if (static_cast<u32>(descriptor) >= descriptor_limit()) return -EBADF;
  const size_t old_size = table().size();
  if (!file || !storage->resize(std::max<size_t>(old_size, descriptor + 1) * sizeof(Descriptor)))
    return -ENOMEM;
  std::ranges::fill(table().subspan(old_size), Descriptor{});
  file->retain();
  File* replaced = std::exchange(table()[descriptor], {file.get(), close_on_exec}).file;
  if (replaced != nullptr) let_go(*replaced);
  return descriptor;
}

i64 add_descriptor_pair(const Ref<File>& first, const Ref<File>& second, bool close_on_exec, u64 address) {
  const auto one = static_cast<int>(add_descriptor(first, close_on_exec));
  const auto other = one < 0 ? one : static_cast<int>(add_descriptor(second, close_on_exec));
  const i64 error = other < 0 ? other : reply_with(address, std::array{one, other});
  if (error != 0) {
    close_descriptor(one);
    close_descriptor(other);
  }
  return error;
}

i64 close_descriptor(int descriptor) {
  if (!find_file(descriptor)) return -EBADF;
  lowest_free = std::min<u32>(lowest_free, descriptor);
  let_go(*std::exchange(table()[descriptor].file, nullptr));
  return 0;
}

bool& closes_on_exec(int descriptor) { return table()[descriptor].closes_on_exec; }

void close_on_exec() {
  for (int descriptor = 0; descriptor < static_cast<int>(table().size()); ++descriptor) {
    if (closes_on_exec(descriptor)) close_descriptor(descriptor);
  }
}

}  // namespace farseal::kernel
