#include "unikernel/files/process_files.h"

#include "base/quantities.h"
#include "unikernel/files/descriptors.h"
#include "unikernel/files/generated.h"
#include "unikernel/files/process_status.h"
#include "unikernel/files/root.h"
#include "unikernel/process/exec.h"
#include "unikernel/process/scheduling.h"
#include "unikernel/process/threads.h"
#include "unikernel/support/views.h"

namespace farseal::kernel {
namespace {

// Its target is written each time that it is looked at.
class GeneratedLink final : public Inode {
 public:
  explicit GeneratedLink(Writer writer) : Inode(S_IFLNK | 0777), writer_(writer) {}

  std::string_view target() const override {
    Buffer now;
    writer_(now);
    // An earlier caller's view must hold if nothing has changed.
    if (now.text() != target_.text()) target_ = std::move(now);
    return target_.text();
  }

 private:
  Writer writer_;
  mutable Buffer target_;
};

using ThreadWriter = void (*)(Buffer& out, const Thread& thread);

// An id of 0 is the first of the threads that are left.
Thread* thread_shown_as(u32 id) { return id == 0 ? all_threads().front() : find_thread(id); }

class ThreadFile : public GeneratedFile {
 public:
  ThreadFile(u32 id, ThreadWriter writer) : thread_id(id), writer_(writer) {}

  i64 generate(Buffer& out) override {
    const Thread* thread = thread_shown_as(thread_id);
    if (thread != nullptr) writer_(out, *thread);
    return thread != nullptr ? 0 : -ESRCH;
  }

 protected:
  const u32 thread_id;

 private:
  ThreadWriter writer_;
};

class ThreadName final : public ThreadFile {
 public:
  explicit ThreadName(u32 id)
      : ThreadFile(id, [](Buffer& out, const Thread& thread) { out.print(thread.name.data(), "\n"); }) {
    mode |= 0222;
  }

  i64 change(Transfer& transfer) override {
    decltype(Thread::name) name{};
    if (!transfer.take(bytes_of(name).first(std::min(transfer.left(), name.size() - 1)))) return -EFAULT;
    transfer.skip(transfer.left());
    Thread* thread = thread_shown_as(thread_id);
    if (thread != nullptr) thread->name = name;
    return thread != nullptr ? 0 : -ESRCH;
  }
};

// Its entries are made up when they are looked for.
class FixedFolder : public Folder {
 public:
  FixedFolder() : Folder(0555) { user = group = 0; }

  bool is_fixed() const override { return true; }
};

class ThreadFolder final : public FixedFolder {
 public:
  ThreadFolder(Folder& parent, u32 id) : parent_(parent), id_(id), name_(id) { links = 2; }

  Folder& parent() override { return parent_; }
  std::string_view own_name() const override { return name_.view(); }

  Ref<Inode> find(std::string_view name) override {
    if (find_thread(id_) == nullptr || std::ranges::find(names, name) == names.end()) return nullptr;
    Inode* made = name == "comm"     ? static_cast<Inode*>(new ThreadName(id_))
                  : name == "stat"   ? static_cast<Inode*>(new ThreadFile(id_, write_thread_stat))
                  : name == "status" ? static_cast<Inode*>(new ThreadFile(id_, write_thread_status))
                                     : new SymbolicLink(Text("../../", name).view());
    if (made != nullptr) made->links = 1;
    return made;
  }

  std::optional<Listed> list_from(u64 position, Text& /*hint*/) override {
    const u64 index = position - first_position;
    if (index >= names.size()) return std::nullopt;
    return Listed{names[index], number, index < own_files ? u32{S_IFREG} : u32{S_IFLNK}, position};
  }

 private:
  // The rest lead to the process's.
  static constexpr size_t own_files = 3;
  static constexpr std::array<std::string_view, 12> names{"comm",   "stat",    "status",    "cmdline",
                                                          "cwd",    "environ", "exe",       "fd",
                                                          "limits", "maps",    "mountinfo", "mounts"};

  Folder& parent_;
  u32 id_;
  BoundedText<12> name_;
};

class ThreadsFolder final : public FixedFolder {
 public:
  Ref<Inode> find(std::string_view name) override {
    const auto id = static_cast<u32>(parse_whole_number(name).value_or(0));
    return find_thread(id) != nullptr && Text(id).view() == name ? new ThreadFolder(*this, id) : nullptr;
  }

  std::optional<Listed> list_from(u64 position, Text& hint) override {
    u64 lowest = never;
    for (const Thread& thread : all_threads()) {
      if (thread.id + first_position >= position) lowest = std::min<u64>(lowest, thread.id);
    }
    if (lowest == never) return std::nullopt;
    hint = Text(lowest);
    return Listed{hint.view(), number, S_IFDIR, lowest + first_position};
  }
};

// Stands for a socket, a standard stream or the like, which opening then duplicates.
class Nameless final : public Inode {
 public:
  explicit Nameless(const Ref<File>& file)
      : Inode((file->type() != 0 ? file->type() : S_IFCHR) | 0666), file_(file) {}

  Ref<File> open(int /*flags*/) override { return file_; }

 private:
  Ref<File> file_;
};

class DescriptorFolder final : public FixedFolder {
 public:
  Ref<Inode> find(std::string_view name) override {
    const Ref<File> file = file_called(name);
    if (!file) return nullptr;
    return file->inode() != nullptr ? file->inode() : new Nameless(file);
  }

  Ref<Inode> find_link(std::string_view name) override {
    const Ref<File> file = file_called(name);
    if (!file) return nullptr;
    if (file->opened_as) return new SymbolicLink(file->opened_as->path().text());
    struct stat status {};
    kernel::describe(*file, status);
    const char* kind = S_ISFIFO(status.st_mode) ? "pipe" : S_ISSOCK(status.st_mode) ? "socket" : "anon_inode";
    return new SymbolicLink(Text(kind, ":[", status.st_ino, "]").view());
  }

  std::optional<Listed> list_from(u64 position, Text& hint) override {
    for (u64 descriptor = position - first_position; descriptor < descriptor_end(); ++descriptor) {
      if (!find_file(static_cast<int>(descriptor))) continue;
      hint = Text(descriptor);
      return Listed{hint.view(), number, S_IFLNK, descriptor + first_position};
    }
    return std::nullopt;
  }

 private:
  static Ref<File> file_called(std::string_view name) {
    const u64 descriptor = parse_whole_number(name).value_or(most_descriptors);
    return descriptor < most_descriptors ? find_file(static_cast<int>(descriptor)) : nullptr;
  }
};

void write_working_folder(Buffer& out) {
  if (working_folder()->is_removed()) return;
  out = working_folder()->path();
  if (out.size() == 0) out.append("/");
}

}  // namespace

void provide_process_files() {
  provide("/proc/self", new SymbolicLink("1"));
  provide("/proc/thread-self",
          new GeneratedLink([](Buffer& out) { out.print("1/task/", current_thread().id); }));
  provide("/proc/1/exe", new GeneratedLink([](Buffer& out) { out.append(program_path()); }));
  provide("/proc/1/cwd", new GeneratedLink(write_working_folder));
  provide("/proc/1/root", new SymbolicLink("/"));
  provide("/proc/1/fd", new DescriptorFolder);
  provide("/proc/1/task", new ThreadsFolder);

  provide("/proc/1/comm", new ThreadName(0));
  provide("/proc/1/stat", new ThreadFile(0, write_process_stat));
  provide("/proc/1/status", new ThreadFile(0, write_thread_status));
  provide_text("/proc/1/statm", write_memory_use);
  provide_text("/proc/1/maps", write_maps);
  provide_text("/proc/1/limits", write_limits);
  provide_text("/proc/1/cmdline", [](Buffer& out) { out.append(program_arguments()); });
  provide_text("/proc/1/environ", [](Buffer& out) { out.append(program_variables()); });
  provide_text("/proc/1/auxv", [](Buffer& out) { out.append(program_auxiliary_vector()); });
  provide_text("/proc/1/cgroup", "0::/\n");
  provide_text("/proc/1/mounts", "tmpfs / tmpfs rw 0 0\n");
  provide_text("/proc/1/mountinfo", "1 1 0:1 / / rw - tmpfs tmpfs rw\n");
  provide("/proc/mounts", new SymbolicLink("self/mounts"));
}

}  // namespace farseal::kernel
