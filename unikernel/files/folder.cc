#include "unikernel/files/folder.h"

#include <dirent.h>

#include "unikernel/support/views.h"

namespace farseal::kernel {
namespace {

using Bucket = List<Folder::Entry, &Folder::Entry::in_bucket>;

constinit std::array<Bucket, 1024> buckets;  // for all folders together

Bucket& bucket_of(const Folder& folder, std::string_view name) {
  u64 hash = folder.number;
  for (const char character : name) hash = (hash ^ static_cast<u8>(character)) * 0x9e37'79b9'7f4a'7c15;
  return buckets[hash >> 54];
}

class OpenFolder final : public InodeFile {
 public:
  OpenFolder(Folder& folder, int open_flags) : InodeFile(folder, open_flags, Kind::folder), folder_(folder) {}

  i64 read(Transfer& /*transfer*/) override { return -EISDIR; }
  i64 seek(i64 offset, int whence) override { return seek_in(position_, 0, offset, whence); }

  i64 list(Transfer& transfer) {
    if (folder_.is_removed()) return -ENOENT;
    const Turn turn(moving_);
    Text hint;
    while (const std::optional<Folder::Listed> listed = next(hint)) {
      dirent64 record{listed->number,
                      static_cast<off_t>(listed->position + 1),
                      0,
                      static_cast<u8>(IFTODT(listed->mode)),
                      {}};
      std::ranges::copy(listed->name, record.d_name);
      record.d_reclen = round_up(offsetof(dirent64, d_name) + listed->name.size() + 1, 8);
      if (record.d_reclen > transfer.left()) return -EINVAL;
      if (!transfer.give(bytes_of(record).first(record.d_reclen))) return -EFAULT;
      position_ = record.d_off;
    }
    return 0;
  }

 private:
  std::optional<Folder::Listed> next(Text& hint) {
    if (position_ == 0) return Folder::Listed{".", folder_.number, S_IFDIR, 0};
    if (position_ == 1) return Folder::Listed{"..", folder_.parent().number, S_IFDIR, 1};
    return folder_.list_from(position_, hint);
  }

  Folder& folder_;
  Turnstile moving_;
  u64 position_ = 0;
};

}  // namespace

Ref<File> Folder::open(int flags) { return new OpenFolder(*this, flags); }

Folder::Entry* Folder::find_entry(std::string_view name) {
  return bucket_of(*this, name).find([&](const Entry& entry) {
    return entry.folder == this && entry.name.text() == name;
  });
}

Ref<Inode> Folder::find(std::string_view name) {
  const Entry* entry = find_entry(name);
  return entry != nullptr ? entry->inode : nullptr;
}

i64 Folder::add(std::string_view name, const Ref<Inode>& inode) {
  if (is_removed() || is_fixed()) return -ENOENT;
  auto* entry = inode ? new Entry{{}, this, Buffer(name), inode, next_position_++, {}, {}} : nullptr;
  if (entry == nullptr || entry->name.failed()) {
    delete entry;
    return -ENOSPC;
  }
  entries_.push_back(*entry);
  bucket_of(*this, name).push_back(*entry);
  ++inode->links;
  if (Folder* child = as_folder(inode.get())) {
    if (std::exchange(child->own_entry_, entry) == nullptr) ++child->links;  // its "."
    ++links;
  }
  mark_modified();
  inode->changed = changed;
  return 0;
}

void Folder::remove(std::string_view name) {
  Entry* entry = find_entry(name);
  if (last_listed_ == entry) last_listed_ = entry->link.previous;
  entries_.remove(*entry);
  bucket_of(*this, name).remove(*entry);
  --entry->inode->links;
  if (Folder* child = as_folder(entry->inode.get())) {
    --links;
    if (child->own_entry_ == entry) {
      child->own_entry_ = nullptr;
      child->links = 0;
    }
  }
  mark_modified();
  entry->inode->changed = changed;
  delete entry;
}

Buffer Folder::path() {
  size_t length = 0;
  for (Folder* at = this; at->own_entry_ != nullptr; at = &at->parent())
    length += at->own_entry_->name.size() + 1;
  Buffer text(length);
  for (Folder* at = this; at->own_entry_ != nullptr && !text.failed(); at = &at->parent()) {
    std::ranges::copy(at->own_entry_->name.bytes(), text.data() + (length -= at->own_entry_->name.size()));
    text.data()[--length] = '/';
  }
  return text;
}

std::optional<Folder::Listed> Folder::list_from(u64 position, Text& /*hint*/) {
  Entry* entry =
      last_listed_ != nullptr && last_listed_->position <= position ? last_listed_ : entries_.front();
  while (entry != nullptr && entry->position < position) entry = entry->link.next;
  if (entry == nullptr) return std::nullopt;
  last_listed_ = entry;
  return Listed{entry->name.text(), entry->inode->number, entry->inode->mode, entry->position};
}

i64 list_folder(File& file, Transfer& transfer) {
  if (file.kind != File::Kind::folder) return file.can_read() || file.can_write() ? -ENOTDIR : -EBADF;
  const i64 error = static_cast<OpenFolder&>(file).list(transfer);
  if (error != -ENOENT) note_event(file.opened_as, IN_ACCESS);
  return transfer.done() > 0 ? static_cast<i64>(transfer.done()) : error;
}

}  // namespace farseal::kernel
