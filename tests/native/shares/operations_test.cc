// The launcher's side of --share, given requests that no honest kernel would make.
#include <fcntl.h>
#include <gtest/gtest.h>

#include <algorithm>
#include <cstring>
#include <filesystem>
#include <fstream>
#include <map>
#include <random>

#include "cli/native/share_operations.h"

namespace farseal::cli {
namespace {

namespace fs = std::filesystem;
using Operation = launch::ShareOperation;

launch::ShareName name_of(std::string_view text) {
  launch::ShareName name{};
  std::ranges::copy(text, name.begin());
  return name;
}

std::string contents(const fs::path& path) {
  return {std::istreambuf_iterator<char>(std::ifstream(path).rdbuf()), {}};
}

// Beside a writable share there are a read-only one and a folder that is not shared.
class Shares : public testing::Test {
 protected:
  void SetUp() override {
    std::string pattern = fs::temp_directory_path() / "farseal-shares-XXXXXX";
    ASSERT_NE(mkdtemp(pattern.data()), nullptr);
    root = pattern;
    for (const char* folder : {"open", "kept", "outside"}) {
      fs::create_directories(root / folder / "inner");
      std::ofstream(root / folder / "file") << folder;
    }
    fs::create_symlink(root / "outside", root / "open/to_folder");
    fs::create_symlink("../outside/file", root / "open/to_file");
    fs::create_symlink("../outside/new", root / "open/to_nothing");
    ASSERT_EQ(mkfifo((root / "open/fifo").c_str(), 0600), 0);
    std::vector<Share> shares;
    for (const std::string folder : {"open", "kept"})
      shares.push_back(
          {posix::Descriptor(open((root / folder).c_str(), O_PATH)), "/" + folder, folder == "kept"});
    operations.emplace(std::move(shares), 022);
    writable = ask(Operation::mount, 0);
    read_only = ask(Operation::mount, 1);
  }
  void TearDown() override {
    for (const auto& entry : fs::recursive_directory_iterator(root)) {
      if (!entry.is_symlink()) fs::permissions(entry, fs::perms::owner_all, fs::perm_options::add);
    }
    fs::remove_all(root);
  }

  i64 ask(Operation operation, i64 handle, std::string_view name = {}) {
    launch::ShareRequest asked = std::exchange(with, {});
    asked.operation = operation;
    asked.handle = handle;
    if (!name.empty()) asked.name = name_of(name);
    reply = operations->serve(asked, data);
    return reply.result;
  }
  i64 open_file(i64 handle, int flags) {
    with.flags = flags;
    return ask(Operation::open, handle);
  }
  i64 find(std::string_view name) { return ask(Operation::look_up, writable, name); }

  // All that a change could show in.
  std::map<fs::path, std::string> snapshot(const char* folder) const {
    std::map<fs::path, std::string> found;
    const auto add = [&](const fs::path& path) {
      struct stat status {};
      EXPECT_EQ(lstat(path.c_str(), &status), 0);
      found[path] = std::to_string(status.st_ctim.tv_sec) + "." + std::to_string(status.st_ctim.tv_nsec) +
                    " " + std::to_string(status.st_mode) + " " + std::to_string(status.st_nlink) +
                    (S_ISREG(status.st_mode) ? contents(path) : "");
    };
    add(root / folder);
    for (const auto& entry : fs::recursive_directory_iterator(root / folder)) add(entry);
    return found;
  }

  fs::path root;
  std::optional<ShareOperations> operations;
  launch::ShareRequest with{};  // the next request's other fields
  launch::ShareReply reply{};
  std::array<u8, launch::ShareCall::data_bytes> data{};
  i64 writable = -1;
  i64 read_only = -1;
};

TEST_F(Shares, ANameIsOneStepDown) {
  EXPECT_GE(find("inner"), 0);
  for (const char* name : {"..", ".", "../outside", "inner/..", "/", "to_folder/", "to_folder/file", ""})
    EXPECT_EQ(find(name), -EINVAL) << name;
  with.name.fill('x');
  EXPECT_EQ(ask(Operation::look_up, writable), -EINVAL);
}

TEST_F(Shares, LinksAreNeverFollowed) {
  const auto before = snapshot("outside");
  const i64 to_file = find("to_file");
  EXPECT_EQ(std::string_view(reinterpret_cast<char*>(data.data()), reply.offset), "../outside/file");
  EXPECT_EQ(open_file(to_file, O_RDONLY), -EACCES);
  EXPECT_EQ(ask(Operation::resize, to_file), -EINVAL);
  EXPECT_EQ(ask(Operation::change_mode, to_file), -EPERM);
  EXPECT_EQ(ask(Operation::change_times, to_file), 0);
  EXPECT_EQ(ask(Operation::look_up, find("to_folder"), "file"), -ENOTDIR);
  EXPECT_EQ(ask(Operation::create, writable, "to_nothing"), -EEXIST);
  with.other = to_file;
  EXPECT_EQ(ask(Operation::link, writable, "twin"), 0);
  EXPECT_TRUE(fs::is_symlink(root / "open/twin"));
  EXPECT_EQ(snapshot("outside"), before);
}

TEST_F(Shares, ADescentStopsAtAnythingButAFolder) {
  fs::create_symlink(root / "outside", root / "open/inner/link");
  for (const char* second : {"link", "..", "../..", "missing"}) {
    const std::array steps{name_of("inner"), name_of(second), name_of("inner")};
    std::memcpy(data.data(), steps.data(), sizeof(steps));
    with.length = steps.size();
    EXPECT_EQ(ask(Operation::descend, writable), 1) << second;
  }
  with.length = launch::longest_descent + 1;
  EXPECT_EQ(ask(Operation::descend, writable), -EINVAL);
}

TEST_F(Shares, APipeIsSeenAndNeverOpened) {
  const i64 fifo = find("fifo");
  EXPECT_TRUE(S_ISFIFO(reply.status.st_mode));
  EXPECT_EQ(open_file(fifo, O_RDWR), -EACCES);
  EXPECT_EQ(ask(Operation::sync_file_system, fifo), -EACCES);
  EXPECT_EQ(ask(Operation::change_mode, fifo), -EPERM);
}

TEST_F(Shares, WhatTheHostMovesOutIsOutOfReach) {
  const i64 folder = find("inner");
  const i64 listed = open_file(folder, O_RDONLY);
  const i64 file = find("file");
  const i64 opened = open_file(file, O_RDONLY);
  fs::create_directory(root / "open-not");
  fs::rename(root / "open/inner", root / "open-not/inner");
  fs::rename(root / "open/file", root / "open-not/inner/file");
  EXPECT_EQ(ask(Operation::look_up, folder, "file"), -ENOENT);
  EXPECT_EQ(ask(Operation::create, folder, "new"), -ENOENT);
  with.length = data.size();
  EXPECT_EQ(ask(Operation::list, listed), -ENOENT);
  for (const i64 handle : {file, opened}) {
    EXPECT_EQ(open_file(handle, O_RDWR), -ENOENT);
    EXPECT_EQ(ask(Operation::change_mode, handle), -ENOENT);
    with.other = handle;
    EXPECT_EQ(ask(Operation::link, writable, "back"), -ENOENT);
  }
  with.length = 100;
  EXPECT_EQ(ask(Operation::read, opened), 4);  // as with any open file
}

TEST_F(Shares, NothingPassesOutOfAReadOnlyShare) {
  const i64 file = ask(Operation::look_up, read_only, "file");
  EXPECT_EQ(open_file(file, O_RDWR), -EROFS);
  EXPECT_GE(open_file(file, O_RDONLY | O_TRUNC), 0);
  with.other = file;
  EXPECT_EQ(ask(Operation::link, writable, "twin"), -EXDEV);
  with.other = read_only;
  with.other_name = name_of("file");
  EXPECT_EQ(ask(Operation::rename, writable, "file"), -EXDEV);
  EXPECT_EQ(contents(root / "kept/file"), "kept");
}

TEST_F(Shares, NoFileRunsAsItsOwnerWithTheGuestsBytes) {
  for (const u32 bit : {S_ISUID, S_ISGID}) {
    with.mode = bit | 0755;
    EXPECT_EQ(ask(Operation::create, writable, "new"), -EPERM);
    const i64 file = find("file");
    with.mode = bit | 0755;
    EXPECT_EQ(ask(Operation::change_mode, file), -EPERM);
    const i64 opened = open_file(file, O_WRONLY);
    ASSERT_EQ(chmod((root / "open/file").c_str(), bit | 0755), 0);
    with.length = 1;
    EXPECT_EQ(ask(Operation::write, opened), 1);
    EXPECT_EQ(fs::status(root / "open/file").permissions(), static_cast<fs::perms>(0755));
  }
}

TEST_F(Shares, NumbersAreChecked) {
  const i64 opened = open_file(find("file"), O_RDWR);
  for (const Operation operation : {Operation::read, Operation::write, Operation::write_back}) {
    with.length = data.size() + 1;
    EXPECT_EQ(ask(operation, opened), -EINVAL);
  }
  EXPECT_EQ(ask(static_cast<Operation>(999), opened), -EINVAL);
  EXPECT_EQ(ask(Operation::describe, 999), -EBADF);
  EXPECT_EQ(ask(Operation::mount, 2), -ENOENT);
  with.closing_count = 33;
  EXPECT_EQ(ask(Operation::close_only, 0), -EINVAL);
  with.closing_count = 2;
  with.closing = {static_cast<u32>(opened), static_cast<u32>(opened)};
  EXPECT_EQ(ask(Operation::describe, opened), -EBADF);
}

TEST_F(Shares, RandomRequestsReachNothingElse) {
  const auto outside = snapshot("outside");
  const auto kept = snapshot("kept");
  struct stat secret {};
  ASSERT_EQ(stat((root / "outside/file").c_str(), &secret), 0);
  constexpr std::array names{"file", "inner", "to_file", "to_folder", "to_nothing",
                             "fifo", "a",     "b",       "..",        "../outside"};
  constexpr std::array flags{O_RDONLY, O_WRONLY, O_RDWR, O_TRUNC, AT_REMOVEDIR, O_TMPFILE | O_RDWR, -1};
  constexpr std::array giving_handles{Operation::mount,  Operation::look_up,     Operation::open,
                                      Operation::create, Operation::make_folder, Operation::make_link};
  std::mt19937 random(1);
  std::map<u32, int> successes;
  constexpr u32 operation_count = static_cast<u32>(Operation::test_range) + 1;
  // The two tops stay, and a new handle takes the place of any other.
  std::array<i64, 8> held{writable, read_only, -1, -1, -1, -1, -1, -1};
  const auto hold = [&](i64 handle) {
    with.closing_count = 1;
    with.closing[0] = std::exchange(held[2 + random() % (held.size() - 2)], handle);
    ask(Operation::close_only, 0);
  };
  for (int round = 0; round < 30'000; ++round) {
    const auto operation = static_cast<Operation>(random() % operation_count);
    if (operation == Operation::sync_file_system) continue;  // it would keep the disk busy
    with.other = held[random() % held.size()];
    with.flags = flags[random() % flags.size()];
    with.mode = random() % 4 == 0 ? random() | 0700 : random() % 2 * 0755;
    with.offset = random() % 8;
    with.length = random() % 2 == 0 ? 15 : 512;
    with.other_name = name_of(names[random() % names.size()]);
    std::ranges::copy(std::string_view("../outside/file\0", 16), data.begin());
    if (operation == Operation::change_mode) with.mode |= 0700;
    const i64 result = ask(operation, held[random() % held.size()], names[random() % names.size()]);
    ASSERT_NE(reply.status.st_ino, secret.st_ino);
    successes[static_cast<u32>(operation)] += result >= 0 ? 1 : 0;
    const i64 opened = reply.opened;
    if (result >= 0 && std::ranges::count(giving_handles, operation) > 0) hold(result);
    if (result >= 0 && operation == Operation::create) hold(opened);
  }
  for (const auto& [operation, count] : successes) EXPECT_GT(count, 0) << "operation " << operation;
  EXPECT_EQ(snapshot("outside"), outside);
  EXPECT_EQ(snapshot("kept"), kept);
}

}  // namespace
}  // namespace farseal::cli
