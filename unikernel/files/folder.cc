#include "unikernel/files/folder.h"

#include <dirent.h>

#include "unikernel/files/listing.h"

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

  i64 list(Listing& listing) override {
    if (folder_.is_removed()) return -ENOENT;
    const Turn turn(moving_);
    Text hint;
    while (const std::optional<Folder::Listed> listed = next(hint)) {
      const u64 after = listed->position + 1;
      if (const i64 error = listing.add(listed->name, listed->number, IFTODT(listed->mode), after))
        return error;
      position_ = after;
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

i64 Folder::look_up(std::string_view name, bool follows, Ref<Inode>& found) {
  found = follows ? find(name) : find_link(name);
  return 0;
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

void Folder::exchange(std::string_view name, Folder& other, std::string_view other_name) {
  const std::array entries{find_entry(name), other.find_entry(other_name)};
  for (const Entry* entry : entries) entry->folder->links -= S_ISDIR(entry->inode->mode) ? 1 : 0;
  std::swap(entries[0]->inode, entries[1]->inode);
  for (Entry* entry : entries) {
    if (Folder* child = as_folder(entry->inode.get())) {
      child->own_entry_ = entry;
      ++entry->folder->links;
    }
    entry->folder->mark_modified();
    entry->inode->changed = entry->folder->changed;
  }
}

bool Folder::lies_within(const Folder& outer) {
  Folder* at = this;
  while (at != &outer && &at->parent() != at) at = &at->parent();
  return at == &outer;
}

Buffer Folder::path() {
  size_t length = 0;
  for (Folder* at = this; &at->parent() != at; at = &at->parent()) length += at->own_name().size() + 1;
  Buffer text(length);
  for (Folder* at = this; &at->parent() != at && !text.failed(); at = &at->parent()) {
    std::ranges::copy(at->own_name(), text.data() + (length -= at->own_name().size()));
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

}  // namespace farseal::kernel
