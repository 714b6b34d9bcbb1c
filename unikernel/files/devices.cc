// /dev, and the folder of descriptors that it leads to.
#include "base/quantities.h"
#include "unikernel/files/descriptors.h"
#include "unikernel/files/regular_file.h"
#include "unikernel/files/root.h"
#include "unikernel/machine/cpu.h"

namespace farseal::kernel {
namespace {

// Linux's minor numbers.
enum class Minor : u32 { null = 3, zero = 5, full = 7, random = 8, urandom = 9 };

u64 device_number(Minor minor) { return 1 << 8 | static_cast<u32>(minor); }

class OpenDevice final : public InodeFile {
 public:
  OpenDevice(Inode& device, int open_flags, Minor minor) : InodeFile(device, open_flags), minor_(minor) {}

  i64 read(Transfer& transfer) override {
    static constexpr std::array<u8, 1024> zeros{};
    if (minor_ == Minor::random || minor_ == Minor::urandom) return give_random(transfer);
    while (minor_ != Minor::null && transfer.left() > 0) {
      if (!transfer.give(std::span(zeros).first(std::min(zeros.size(), transfer.left())))) return -EFAULT;
    }
    return 0;
  }
  i64 write(Transfer& transfer) override {
    if (minor_ == Minor::full) return -ENOSPC;
    transfer.skip(transfer.left());
    return 0;
  }
  i64 seek(i64 /*offset*/, int /*whence*/) override { return 0; }

 private:
  Minor minor_;
};

class Device final : public Inode {
 public:
  explicit Device(Minor minor) : Inode(S_IFCHR | 0666), minor_(minor) {}

  Ref<File> open(int flags) override { return new OpenDevice(*this, flags, minor_); }
  u64 device() const override { return device_number(minor_); }

 private:
  Minor minor_;
};

// Stands for a pipe, a socket or a stream, which opening then duplicates.
class Nameless final : public Inode {
 public:
  explicit Nameless(const Ref<File>& file)
      : Inode((file->type() != 0 ? file->type() : S_IFCHR) | 0600), file_(file) {}

  Ref<File> open(int /*flags*/) override { return file_; }

 private:
  Ref<File> file_;
};

class DescriptorFolder final : public Folder {
 public:
  DescriptorFolder() : Folder(0500) {}

  Ref<Inode> find(std::string_view name) override {
    const u64 descriptor = parse_whole_number(name).value_or(most_descriptors);
    const Ref<File> file = descriptor < most_descriptors ? find_file(static_cast<int>(descriptor)) : nullptr;
    if (!file) return nullptr;
    return file->inode() != nullptr ? file->inode() : new Nameless(file);
  }

  Ref<Inode> find_link(std::string_view name) override {
    const Ref<Inode> inode = find(name);
    if (!inode) return nullptr;
    if (Folder* folder = as_folder(inode.get()))
      return new SymbolicLink(folder == &folder->parent() ? "/" : folder->path().text());
    if (S_ISREG(inode->mode) && !inode->is_generated())
      return new SymbolicLink(static_cast<RegularFile&>(*inode).name.text());
    const char* kind = S_ISFIFO(inode->mode) ? "pipe" : S_ISSOCK(inode->mode) ? "socket" : "anon_inode";
    return new SymbolicLink(Text(kind, ":[", name, "]").view());
  }

  std::optional<Listed> list_from(u64 position, Text& hint) override {
    for (u64 descriptor = position - first_position; descriptor < descriptor_end(); ++descriptor) {
      if (!find_file(static_cast<int>(descriptor))) continue;
      hint = Text(descriptor);
      return Listed{hint.view(), number, S_IFLNK, descriptor + first_position};
    }
    return std::nullopt;
  }

  bool is_fixed() const override { return true; }
};

}  // namespace

void provide_devices() {
  provide("/dev/null", new Device(Minor::null));
  provide("/dev/zero", new Device(Minor::zero));
  provide("/dev/full", new Device(Minor::full));
  provide("/dev/random", new Device(Minor::random));
  provide("/dev/urandom", new Device(Minor::urandom));
  provide("/proc/1/fd", new DescriptorFolder);
  provide("/dev/fd", new SymbolicLink("/proc/self/fd"));
  provide("/dev/stdin", new SymbolicLink("fd/0"));
  provide("/dev/stdout", new SymbolicLink("fd/1"));
  provide("/dev/stderr", new SymbolicLink("fd/2"));
}

bool is_zero_device(const File& file) {
  return file.inode() != nullptr && file.inode()->device() == device_number(Minor::zero);
}

i64 give_random(Transfer& transfer) {
  std::array<u8, 256> block{};
  while (transfer.left() > 0) {
    const auto piece = std::span(block).first(std::min(block.size(), transfer.left()));
    fill_random(piece);
    if (!transfer.give(piece)) return -EFAULT;
  }
  return 0;
}

}  // namespace farseal::kernel
