#include "bench/alloc/block_cases.h"

#include <memory>
#include <random>

#include "base/posix/error.h"
#include "farseal.h"

namespace farseal::bench {
namespace {

// Far more than the library keeps locally, so that a small write has to fetch its page.
constexpr size_t block_bytes = 16 * mib;

struct Shape {
  const char* name;
  size_t bytes;
  size_t places;  // in one call
  bool reads;
  bool writes;
  size_t repeats;
};

constexpr std::array shapes{
    Shape{"read.64", 64, 1, true, false, 500},      Shape{"write.64", 64, 1, false, true, 500},
    Shape{"update.64", 64, 1, true, true, 250},     Shape{"gather.64", 64, 32, true, false, 100},
    Shape{"read.4k", 4 * kib, 1, true, false, 500}, Shape{"write.4k", 4 * kib, 1, false, true, 500},
    Shape{"read.1m", mib, 1, true, false, 16},      Shape{"write.1m", mib, 1, false, true, 16}};

void check(bool succeeded) {
  if (!succeeded) posix::fail(farseal_error());
}

// A block that is written all over, since a sealed page that never was is read without the node.
class FilledBlock {
 public:
  FilledBlock(const std::string& url, const char* crypto) {
    farseal_options options = FARSEAL_OPTIONS_INIT;
    options.memnodes = url.c_str();
    options.crypto = crypto;
    remote_.reset(farseal_remote_open(&options, 0));
    check(remote_ != nullptr && farseal_remote_allocate(remote_.get(), block_bytes, &block_) == 0);
    std::ranges::generate(content_, [&] { return static_cast<u8>(random_()); });
    check(farseal_remote_write(remote_.get(), block_, 0, content_.data(), block_bytes) == 0);
  }

  double microseconds_each(const Shape& shape) {
    std::vector<farseal_access> accesses(shape.places);
    const double ns = nanoseconds_each(shape.repeats, [&](size_t /*repeat*/) {
      for (size_t index = 0; index < shape.places; ++index) {
        const u64 offset = random_() % (block_bytes / shape.bytes) * shape.bytes;
        accesses[index] = {block_, offset, &read_[index * shape.bytes], shape.bytes, 0};
      }
      if (shape.reads) check(farseal_remote_transfer(remote_.get(), accesses.data(), accesses.size()) == 0);
      const u64 offset = accesses[0].offset;
      if (shape.writes)
        check(farseal_remote_write(remote_.get(), block_, offset, &content_[offset], shape.bytes) == 0);
    });
    if (shape.reads && std::memcmp(read_.data(), &content_[accesses[0].offset], shape.bytes) != 0)
      posix::fail("a block came back wrong");
    return ns / 1000;
  }

 private:
  std::unique_ptr<farseal_remote, decltype(&farseal_remote_close)> remote_{nullptr, farseal_remote_close};
  u64 block_ = 0;
  std::vector<u8> content_ = std::vector<u8>(block_bytes);
  std::vector<u8> read_ = std::vector<u8>(mib);
  std::minstd_rand random_;
};

}  // namespace

std::vector<Case> block_cases(const std::string& url) {
  const auto sealed = std::make_shared<FilledBlock>(url, nullptr);
  const auto plain = std::make_shared<FilledBlock>(url, "none");
  std::vector<Case> cases;
  for (const Shape& shape : shapes) {
    const std::string prefix = std::string("blocks.") + shape.name;
    cases.push_back({prefix + ".sealed", "us", [=] { return sealed->microseconds_each(shape); }});
    cases.push_back({prefix + ".plain", "us", [=] { return plain->microseconds_each(shape); }});
  }
  return cases;
}

}  // namespace farseal::bench
