#pragma once

#include <filesystem>

#include "base/posix/error.h"

namespace farseal::bench {

struct TemporaryFolder {
  TemporaryFolder() { posix::checked(mkdtemp(path.data()) != nullptr ? 0 : -1, "create ", path); }
  TemporaryFolder(const TemporaryFolder&) = delete;
  TemporaryFolder& operator=(const TemporaryFolder&) = delete;
  ~TemporaryFolder() {
    std::error_code ignored;
    std::filesystem::remove_all(path, ignored);
  }

  std::string path = std::filesystem::temp_directory_path() / "farseal-XXXXXX";
};

}  // namespace farseal::bench
