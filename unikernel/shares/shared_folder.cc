#include "unikernel/shares/shared_folder.h"

#include <dirent.h>

#include <climits>
#include <cstdio>

#include "unikernel/files/listing.h"
#include "unikernel/shares/shared_file.h"
#include "unikernel/support/views.h"

namespace farseal::kernel {
namespace {

// A link, or something that the guest may see but never open: a device, a FIFO or a socket.
class SharedNode final : public Inode {
 public:
  SharedNode(const HostFacts& facts, std::string_view target)
      : Inode(0), host_(*this, facts), target_(target) {}

  i64 try_open(int flags, Ref<File>& file) override {
    return (flags & O_PATH) != 0 ? Inode::try_open(flags, file) : -EACCES;
  }
  std::string_view target() const override { return target_.text(); }
  bool is_whole() const { return !target_.failed(); }

 private:
  HostInode host_;
  Buffer target_;
};

Ref<Inode> make_inode(const HostFacts& facts, std::string_view target) {
  if (S_ISDIR(facts.status.st_mode)) return new SharedFolder(facts);
  if (S_ISREG(facts.status.st_mode)) {
    const Ref<SharedFile> file = new SharedFile(facts);
    return file && file->pages.is_usable() ? file.get() : nullptr;
  }
  const Ref<SharedNode> node = new SharedNode(facts, target);
  return node && node->is_whole() ? node.get() : nullptr;
}

// The folder's own entries come first, and then the host's, at the host's positions.
class OpenSharedFolder final : public InodeFile {
 public:
  OpenSharedFolder(SharedFolder& folder, const Ref<HostHandle>& handle, int open_flags)
      : InodeFile(folder, open_flags, Kind::folder), folder_(folder), handle_(handle) {}

  HostHandle* host_handle() const override { return handle_.get(); }
  i64 read(Transfer& /*transfer*/) override { return -EISDIR; }

  i64 seek(i64 offset, int whence) override {
    const Turn turn(moving_);
    const i64 result = seek_in(position_, 0, offset, whence);
    if (result == 0 && whence == SEEK_SET) own_position_ = 0;
    return result;
  }

  i64 list(Listing& listing) override {
    const Turn turn(moving_);
    Text hint;
    while (const auto own = position_ == 0 ? folder_.list_from(own_position_, hint) : std::nullopt) {
      if (const i64 error = listing.add(own->name, own->number, IFTODT(own->mode), 0)) return error;
      own_position_ = own->position + 1;
    }
    HostCall call(HostCall::Pace::lingering);
    do {
      call->offset = position_;
      call->length = std::clamp(listing.room(), sizeof(dirent64), call.data().size());
      const i64 bytes = call.make(ShareOperation::list, *handle_);
      if (bytes <= 0) return bytes;
      if (const i64 error = pass_on(call.data().first(bytes), listing)) return error;
    } while (listing.is_empty());
    return 0;
  }

 private:
  i64 pass_on(std::span<const u8> records, Listing& listing) {
    while (!records.empty()) {
      const auto& record = *reinterpret_cast<const dirent64*>(records.data());
      const std::string_view name(record.d_name);
      const bool is_covered = static_cast<bool>(folder_.find(name));
      if (const i64 error = is_covered ? 0 : listing.add(name, record.d_ino, record.d_type, record.d_off))
        return error;
      position_ = record.d_off;
      records = records.subspan(record.d_reclen);
    }
    return 0;
  }

  SharedFolder& folder_;
  Ref<HostHandle> handle_;
  Turnstile moving_;
  u64 position_ = 0;
  u64 own_position_ = 0;
};

// Its blocks stay in use on the host until we let go of it.
void note_gone(Inode& inode) {
  inode.links = S_ISDIR(inode.mode) ? 0 : inode.links - std::min(inode.links, 1U);
  inode.host->handle->is_urgent = true;
}

}  // namespace

// A chain of parents may be longer than the stack could follow, so the outermost call releases them all.
SharedFolder::~SharedFolder() {
  static constinit Folder* next = nullptr;
  static constinit bool is_releasing = false;
  if (!parent_) return;
  next = parent_.get();
  next->retain();
  parent_ = nullptr;
  if (std::exchange(is_releasing, true)) return;
  while (next != nullptr) std::exchange(next, nullptr)->release();
  is_releasing = false;
}

i64 SharedFolder::try_open(int flags, Ref<File>& file) {
  Ref<HostHandle> opened;
  if (const i64 error = (flags & O_PATH) == 0 ? host_.open(O_RDONLY, opened) : 0) return error;
  file = opened ? new OpenSharedFolder(*this, opened, flags) : new InodeFile(*this, flags);
  return file ? 0 : -ENOMEM;
}

// After the host's renames, what we knew of other folders may be out of date. It must never make a loop.
void SharedFolder::adopt_child(Inode* child, std::string_view name) {
  SharedFolder* folder = as_shared_folder(child);
  if (folder == nullptr || lies_within(*folder) || folder->own_entry() != nullptr) return;
  folder->parent_ = this;
  if (folder->name_.text() != name) folder->name_ = Buffer(name);
}

i64 SharedFolder::ask_for_inode(HostCall& call, ShareOperation operation, std::string_view name,
                                Ref<Inode>& found) {
  set_name(call->name, name);
  const i64 result = call.make(operation, *host_.handle);
  if (result < 0) return result;
  const std::string_view target(reinterpret_cast<const char*>(call.data().data()), call.reply().offset);
  found = inode_for({HostHandle::adopt(result, false), host_.share, call.reply().status}, name, target);
  return found ? 0 : -ENOMEM;
}

Ref<Inode> SharedFolder::inode_for(const HostFacts& facts, std::string_view name, std::string_view target) {
  HostInode* known = HostInode::find(facts);
  if (known != nullptr) known->take_status(facts.status);
  // The name that its older handle follows may have left the share.
  if (known != nullptr && facts.handle && !S_ISDIR(facts.status.st_mode)) known->handle = facts.handle;
  const Ref<Inode> inode = known != nullptr ? &known->inode
                           : facts.handle   ? make_inode(facts, target)
                                            : nullptr;
  adopt_child(inode.get(), name);
  return inode;
}

// A walk from the share's top tells each folder on the way where it is now.
i64 SharedFolder::locate() {
  if (!parent_) return 0;
  Buffer location;
  {
    HostCall call;
    const i64 bytes = call.make(ShareOperation::locate, *host_.handle);
    if (bytes < 0) return bytes;
    location.append({reinterpret_cast<const char*>(call.data().data()), static_cast<size_t>(bytes)});
  }
  if (location.failed()) return -ENOMEM;
  Ref<SharedFolder> at = this;
  while (at->parent_) at = as_shared_folder(at->parent_.get());
  for (std::string_view rest = location.text(); at && !rest.empty();) {
    Ref<Inode> next;
    at = as_shared_folder(at->descend(rest).get());
    if (const i64 error = at->look_up(take_until(rest, '/'), false, next)) return error;
    at = as_shared_folder(next.get());
  }
  return 0;
}

// One call does for all the folders on the way, where each name would take a call of its own.
Ref<Folder> SharedFolder::descend(std::string_view& path) {
  std::array<std::string_view, launch::longest_descent> steps;
  size_t count = 0;
  for (std::string_view rest = path; count < steps.size(); ++count) {
    const std::string_view step = steps[count] = take_until(rest, '/');
    const bool is_plain = !step.empty() && step != "." && step != ".." && step.size() <= NAME_MAX;
    if (!is_plain || rest.empty() || rest[0] == '/') break;
  }
  if (count < 2 || find(steps[0])) return this;
  HostCall call;
  for (size_t index = 0; index < count; ++index)
    set_name(reinterpret_cast<launch::ShareName*>(call.data().data())[index], steps[index]);
  call->length = count;
  const i64 found_count = call.make(ShareOperation::descend, *host_.handle);
  Ref<SharedFolder> reached = this;
  bool goes_on = true;
  for (i64 index = 0; index < found_count; ++index) {
    const auto& found = reinterpret_cast<const launch::FoundFolder*>(call.data().data())[index];
    const HostFacts facts{HostHandle::adopt(found.handle, false), host_.share, found.status};
    const Ref<Inode> next =
        goes_on && !reached->find(steps[index]) ? reached->inode_for(facts, steps[index], {}) : nullptr;
    goes_on = static_cast<bool>(next);
    if (goes_on) reached = as_shared_folder(next.get());
    if (goes_on) path.remove_prefix(steps[index].size() + 1);
  }
  return reached.get();
}

i64 SharedFolder::look_up(std::string_view name, bool /*follows*/, Ref<Inode>& found) {
  found = find(name);
  if (found) return 0;
  HostCall call;
  const i64 error = ask_for_inode(call, ShareOperation::look_up, name, found);
  return error == -ENOENT ? 0 : error;
}

i64 SharedFolder::make_file(std::string_view name, int flags, u32 permissions, Ref<Inode>& made,
                            Ref<File>& opened) {
  HostCall call;
  call->flags = flags;
  call->mode = permissions;
  const i64 error = ask_for_inode(call, ShareOperation::create, name, made);
  const Ref<HostHandle> handle =
      call.reply().result >= 0 ? HostHandle::adopt(call.reply().opened, true) : nullptr;
  if (error != 0) return error;
  if (handle) opened = static_cast<SharedFile&>(*made).open_as(handle, lasting_flags(flags));
  return opened ? 0 : -ENOMEM;
}

i64 SharedFolder::make_folder(std::string_view name, u32 permissions, Ref<Inode>& made) {
  HostCall call;
  call->mode = permissions;
  return ask_for_inode(call, ShareOperation::make_folder, name, made);
}

i64 SharedFolder::make_link(std::string_view name, std::string_view target, Ref<Inode>& made) {
  HostCall call;
  std::ranges::copy(bytes_in(target), call.data().begin());
  call->length = target.size();
  return ask_for_inode(call, ShareOperation::make_link, name, made);
}

i64 SharedFolder::link(std::string_view name, const Inode& linked) {
  HostCall call;
  set_name(call->name, name);
  const Ref<HostHandle> kept = linked.host->handle;
  call->other = kept->number;
  return call.make(ShareOperation::link, *host_.handle);
}

i64 SharedFolder::remove_found(const Walk& walk, int flags) {
  HostCall call;
  set_name(call->name, walk.name());
  call->flags = flags;
  const i64 error = call.make(ShareOperation::remove, *host_.handle);
  if (error == 0) note_gone(*walk.found);
  return error;
}

i64 SharedFolder::rename_found(const Walk& from, const Walk& to, int flags) {
  SharedFolder& target = *as_shared_folder(to.folder.get());
  HostCall call;
  set_name(call->name, from.name());
  set_name(call->other_name, to.name());
  call->other = target.host_.handle->number;
  call->flags = flags;
  if (const i64 error = call.make(ShareOperation::rename, *host_.handle)) return error;
  target.adopt_child(from.found.get(), to.name());
  if (flags == RENAME_EXCHANGE) adopt_child(to.found.get(), from.name());
  if (flags != RENAME_EXCHANGE && to.found) note_gone(*to.found);
  return 0;
}

}  // namespace farseal::kernel
