#include "unikernel/files/lost_writes.h"

#include "unikernel/files/regular_file.h"
#include "unikernel/machine/launcher_device.h"
#include "unikernel/shutdown.h"

namespace farseal::kernel {
namespace {

constexpr size_t longest_path_shown = 120;
constexpr size_t most_files_named = 5;

// A long path keeps its end. A control character could forge a line, or command a terminal.
Text shown(std::string_view path) {
  Text text(path.size() > longest_path_shown ? "..." : "");
  path.remove_prefix(path.size() - std::min(path.size(), longest_path_shown));
  for (const char& character : path)
    text.add(static_cast<u8>(character) < ' ' ? "?" : std::string_view(&character, 1));
  return text;
}

Text shown(const Folder::Entry& entry) {
  Buffer path = entry.folder->path();
  path.append("/");
  path.append(entry.name.text());
  return shown(path.text());
}

// The closest --file decides, except that one for / leaves out the guest's own folders. Python makes its
// cache again whenever it is missing.
bool may_vanish_unnamed(const Folder::Entry& entry) {
  bool is_provided = false;
  for (const Folder::Entry* at = &entry; at != nullptr; at = at->folder->own_entry()) {
    if (at->inode->origin == Inode::Origin::scratch || at->name.text() == "__pycache__") return true;
    if (at->inode->origin == Inode::Origin::packed) return false;
    is_provided |= at->inode->origin == Inode::Origin::provided;
  }
  return !is_provided && root_folder().origin == Inode::Origin::scratch;
}

bool was_made_or_written(const RegularFile& file) {
  return file.origin == Inode::Origin::program || file.pages.was_written();
}

// In the order of a walk through the whole tree, which may be deeper than the stack would allow.
const Folder::Entry* next_entry(const Folder::Entry* entry) {
  const Folder* folder = as_folder(entry->inode.get());
  if (folder != nullptr && !folder->is_empty()) return folder->first_entry();
  while (entry != nullptr && entry->link.next == nullptr) entry = entry->folder->own_entry();
  return entry != nullptr ? entry->link.next : nullptr;
}

}  // namespace

i64 check_changeable(const Walk& walk) {
  if (!walk.found || walk.found->origin != Inode::Origin::packed) return 0;
  if (!std::exchange(walk.found->was_refused, true)) {
    report(Text(shown(walk.absolute_path().text()),
                " is read-only, since it came by --file and a change would be ",
                "lost. To keep changes, give its folder with `farseal boot --share`; to discard them, add ",
                ":scratch to the --file"));
  }
  return -EROFS;
}

void note_provided_files() {
  for (const auto* entry = root_folder().first_entry(); entry != nullptr; entry = next_entry(entry)) {
    if (entry->inode->origin == Inode::Origin::program) entry->inode->origin = Inode::Origin::provided;
  }
}

void report_vanishing_files() {
  size_t count = 0;
  for (const auto* entry = root_folder().first_entry(); entry != nullptr; entry = next_entry(entry)) {
    const RegularFile* file = as_regular_file(entry->inode.get());
    if (file == nullptr || !was_made_or_written(*file) || may_vanish_unnamed(*entry)) continue;
    if (count == 0) {
      report(Text("these files were written, and vanish with the guest",
                  has_launcher() ? "; --share would keep them:" : ":"));
    }
    if (++count <= most_files_named) report(Text("  ", shown(*entry)));
  }
  if (count > most_files_named) report(Text("  and ", count - most_files_named, " more"));
}

}  // namespace farseal::kernel
