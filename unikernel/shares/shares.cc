#include "unikernel/shares/shares.h"

#include "unikernel/memory/address_space.h"
#include "unikernel/shares/cached_pages.h"
#include "unikernel/shares/shared_folder.h"
#include "unikernel/shutdown.h"

namespace farseal::kernel {
namespace {

std::array<SharedFolder*, launch::ShareChannel::most_shares> tops;  // retained for good

// The image's names stay, except those that the host has too. The launcher has seen that those are alike.
bool become_root(SharedFolder& top) {
  Folder& old = root_folder();
  old.retain();
  while (const Folder::Entry* entry = old.first_entry()) {
    Ref<Inode> hosts;
    if (top.look_up(entry->name.text(), false, hosts) != 0) return false;
    if (hosts) entry->inode->retain();
    if (!hosts && top.add(entry->name.text(), entry->inode) != 0) return false;
    old.remove(entry->name.text());
  }
  replace_root(top);
  return true;
}

// A Folder must be empty when it ends, and must last while it has entries, so both are retained.
bool cover(std::string_view place, SharedFolder& top) {
  Walk walk;
  if (walk.find_place(AT_FDCWD, place) != 0 || as_folder(walk.found.get()) == nullptr) return false;
  walk.folder->retain();
  walk.found->retain();
  const bool is_own_entry = static_cast<bool>(walk.folder->find(walk.name()));
  if (walk.folder->add(walk.name(), &top) != 0) return false;
  if (is_own_entry) walk.folder->remove(walk.name());
  return true;
}

// Returns its place.
Buffer open_top(u32 index) {
  HostCall call;
  const i64 number = call.make(ShareOperation::mount, index);
  const HostFacts facts{number >= 0 ? HostHandle::adopt(number, false) : nullptr, index, call.reply().status};
  tops[index] = facts.handle ? new SharedFolder(facts) : nullptr;
  if (tops[index] == nullptr)
    stop(Text("cannot open a shared folder: the launcher's descriptors or the kernel's RAM are short"));
  tops[index]->retain();
  return Buffer(reinterpret_cast<const char*>(call.data().data()));
}

CachedPages* cache_of(const Inode* inode) {
  return inode != nullptr && inode->host != nullptr ? inode->host->cache : nullptr;
}

}  // namespace

void mount_shares() {
  launch::ShareChannel& channel = share_channel();
  if (channel.share_count == 0) return;
  page_pool().start(channel);
  creation_mask() = channel.creation_mask;
  for (u32 index = 0; index < channel.share_count; ++index) {
    const Buffer place = open_top(index);
    if (!(place.text() == "/" ? become_root(*tops[index]) : cover(place.text(), *tops[index])))
      stop(Text("cannot put a shared folder at ", place.text()));
  }
  let_host_calls_sleep();
}

void close_shares() {
  if (share_channel().share_count == 0) return;
  make_host_calls_spin();
  CachedPages::write_back_for_good();
}

void tidy_shares() {
  if (HostInode::has_untidy() || DroppedHandles::are_due()) [[unlikely]] {
    DroppedHandles dropped;
    HostInode::tidy_all();
    dropped.close(CachedPages::write_back_all);
  }
}

i64 prepare_mapping(const File& file, const Region& region, u64 offset, u64 bytes) {
  CachedPages* cache = cache_of(file.inode());
  return cache != nullptr ? cache->prepare_mapping(*file.host_handle(), region, offset, bytes) : 0;
}

i64 synchronise_mapped(u64 start, u64 end, int flags) {
  while (start < end && !regions().overlapping(start, end).empty()) {
    const Region region = regions().overlapping(start, end).front();
    const Ref<Inode> inode = region.file != nullptr ? static_cast<Inode*>(&region.file->owner()) : nullptr;
    const u64 first = std::max(start, region.start) - region.file_origin;
    start = std::min(end, region.end);
    if (CachedPages* cache = region.shared ? cache_of(inode.get()) : nullptr) {
      if (const i64 error = cache->synchronise(first, start - region.file_origin, flags)) return error;
    }
  }
  return 0;
}

i64 synchronise_file(const File& file, int kind) {
  if (file.host_handle() == nullptr) return 0;
  CachedPages* cache = cache_of(file.inode());
  if (const i64 error = cache != nullptr ? cache->write_back() : 0) return error;
  HostCall call(HostCall::Pace::lingering);
  call->flags = kind;
  return call.make(ShareOperation::sync, *file.host_handle());
}

void synchronise_shares() {
  for (const SharedFolder* top : std::span(tops).first(share_channel().share_count)) {
    if (!top->host->is_read_only()) top->host->sync_file_system();
  }
}

}  // namespace farseal::kernel
