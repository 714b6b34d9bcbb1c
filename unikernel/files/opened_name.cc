#include "unikernel/files/opened_name.h"

#include "unikernel/files/inotify.h"
#include "unikernel/files/paths.h"

namespace farseal::kernel {
namespace {

constinit std::array<List<OpenedName>, 256> buckets;
u32 last_cookie;

List<OpenedName>& bucket_of(const Inode& inode) { return buckets[hash_of(inode) % buckets.size()]; }

const OpenedName* any_name_of(const Inode& inode) {
  return bucket_of(inode).find([&](const OpenedName& each) { return each.inode.get() == &inode; });
}

bool was_found_by(const OpenedName& opened, const Walk& walk) {
  return opened.inode.get() == walk.found.get() && opened.folder.get() == walk.folder.get() &&
         !opened.is_removed && opened.name.text() == walk.name();
}

u32 folder_mark(const Inode& inode) { return S_ISDIR(inode.mode) ? IN_ISDIR : 0; }

// An inode has gone once it has no name and is not open.
void report_if_gone(Inode& inode) {
  if (is_anything_watched() && inode.links == 0 && any_name_of(inode) == nullptr) report_deletion(inode);
}

void report_to_folder_and_self(const OpenedName& opened, u32 event) {
  if (!is_anything_watched()) return;
  Folder* folder = as_folder(opened.inode.get());
  const bool is_removed = folder != nullptr ? folder->is_removed() : opened.is_removed;
  const InotifyEvent own{.mask = event | folder_mark(*opened.inode), .is_of_removed_name = is_removed};
  InotifyEvent named = own;
  if (folder == nullptr) {
    named.name = opened.name.text();
    if (opened.folder) report_event(*opened.folder, named);
  } else if (&folder->parent() != folder) {
    named.name = folder->own_name();
    report_event(folder->parent(), named);
  }
  report_event(*opened.inode, own);
}

void mark_removed(const Walk& walk) {
  for (OpenedName& opened : bucket_of(*walk.found)) opened.is_removed |= was_found_by(opened, walk);
}

void follow_move(const Walk& from, const Walk& to) {
  for (OpenedName& opened : bucket_of(*from.found)) {
    if (!was_found_by(opened, from)) continue;
    opened.folder = to.folder;
    opened.name = Buffer(to.name());
  }
  const u32 cookie = ++last_cookie != 0 ? last_cookie : ++last_cookie;
  report_event(*from.folder, {IN_MOVED_FROM | folder_mark(*from.found), cookie, from.name()});
  report_event(*to.folder, {IN_MOVED_TO | folder_mark(*from.found), cookie, to.name()});
}

Ref<OpenedName> name_found_by(const Walk& walk) {
  Inode& inode = *walk.found;
  // A path through /proc/self/fd leads to the name that the descriptor has.
  if (const OpenedName* other = walk.folder->is_fixed() ? any_name_of(inode) : nullptr)
    return OpenedName::create(inode, other->folder.get(), other->name.text(), other->is_removed);
  if (inode.links > 0 || S_ISDIR(inode.mode))
    return OpenedName::create(inode, walk.folder.get(), walk.name());
  // With O_TMPFILE, the path was that of the folder.
  const Ref<Inode> place = walk.has_own_name() ? walk.folder->find(walk.name()) : nullptr;
  Folder* folder = as_folder(place.get());
  return OpenedName::create(inode, folder != nullptr ? folder : walk.folder.get(),
                            Text("#", inode.number).view(), true);
}

}  // namespace

OpenedName::OpenedName(Inode& named, Folder* place, std::string_view last_name, bool has_gone)
    : inode(&named), folder(place), name(last_name), is_removed(has_gone) {
  bucket_of(named).push_back(*this);
}

OpenedName::~OpenedName() {
  if (closing_event != 0) report_to_folder_and_self(*this, closing_event);
  bucket_of(*inode).remove(*this);
  report_if_gone(*inode);
}

Ref<OpenedName> OpenedName::create(Inode& inode, Folder* folder, std::string_view name, bool is_removed) {
  const Ref<OpenedName> made = new OpenedName(inode, folder, name, is_removed);
  return made && !made->name.failed() ? made : nullptr;
}

Buffer OpenedName::path() const {
  Folder* own = as_folder(inode.get());
  const bool has_gone = own != nullptr ? own->is_removed() : is_removed;
  const bool knows_own_path = own != nullptr && !has_gone;
  Buffer text = knows_own_path ? own->path() : folder ? folder->path() : Buffer();
  if (!knows_own_path || text.size() == 0) text.append("/");
  if (!knows_own_path) text.append(name.text());
  if (has_gone) text.append(" (deleted)");
  return text;
}

Ref<OpenedName> name_for_events(const Walk& walk) {
  return is_anything_watched() && walk.found ? name_found_by(walk) : nullptr;
}

void note_opened(File& file, const Walk& walk) {
  if (file.inode() == nullptr) return;
  file.opened_as = name_found_by(walk);
  if (!file.opened_as) return report_lost_events();
  if ((file.flags & O_PATH) != 0) return;
  file.opened_as->closing_event = file.can_write() ? IN_CLOSE_WRITE : IN_CLOSE_NOWRITE;
  note_event(file.opened_as, IN_OPEN);
}

void note_event(const Ref<OpenedName>& name, u32 event) {
  if (name) report_to_folder_and_self(*name, event);
}

void note_created(const Walk& walk) {
  if (!S_ISDIR(walk.found->mode)) report_event(*walk.found, {IN_ATTRIB});  // it has one more link
  report_event(*walk.folder, {IN_CREATE | folder_mark(*walk.found), 0, walk.name()});
}

void note_removed(const Walk& walk) {
  mark_removed(walk);
  if (!S_ISDIR(walk.found->mode)) report_event(*walk.found, {IN_ATTRIB});
  report_if_gone(*walk.found);
  report_event(*walk.folder, {IN_DELETE | folder_mark(*walk.found), 0, walk.name()});
}

void note_renamed(const Walk& from, const Walk& to, bool exchanged) {
  const bool replaces = to.found && !exchanged;
  if (replaces) mark_removed(to);
  follow_move(from, to);
  if (replaces) report_event(*to.found, {IN_ATTRIB | folder_mark(*to.found)});
  report_event(*from.found, {IN_MOVE_SELF});
  if (replaces) report_if_gone(*to.found);
  if (exchanged) {
    follow_move(to, from);
    report_event(*to.found, {IN_MOVE_SELF});
  }
}

}  // namespace farseal::kernel
