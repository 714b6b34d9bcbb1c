// /dev.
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

// The program has no controlling terminal. Without this, opening the name for writing would make a file.
class AbsentTerminal final : public Inode {
 public:
  AbsentTerminal() : Inode(S_IFCHR | 0666) {}

  i64 try_open(int flags, Ref<File>& file) override {
    return (flags & O_PATH) != 0 ? Inode::try_open(flags, file) : -ENXIO;
  }
  u64 device() const override { return 5 << 8; }
};

}  // namespace

void provide_devices() {
  provide("/dev/null", new Device(Minor::null));
  provide("/dev/zero", new Device(Minor::zero));
  provide("/dev/full", new Device(Minor::full));
  provide("/dev/random", new Device(Minor::random));
  provide("/dev/urandom", new Device(Minor::urandom));
  provide("/dev/tty", new AbsentTerminal);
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
