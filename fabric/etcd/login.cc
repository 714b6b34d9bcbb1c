#include "fabric/etcd/login.h"

#include <filesystem>

#include "base/posix/word_file.h"
#include "fabric/etcd/json.h"

namespace farseal::pool {
namespace {

constexpr size_t longest_password = 1024;

std::string read_password(const std::string& path) {
  const std::string text = posix::read_typed_text("pool's password-file", path);
  const auto reject = [&](const auto&... why) { posix::fail("the pool's password-file ", path, why...); };
  constexpr const char* blanks = " \t\r\n";
  const size_t first = text.find_first_not_of(blanks);
  if (first == std::string::npos) reject(" is empty");
  std::string password = text.substr(first, text.find_last_not_of(blanks) + 1 - first);
  if (password.find_first_of("\r\n") != std::string::npos || password.size() > longest_password)
    reject(" must hold only the password, as one line of up to ", longest_password, " bytes");
  try {
    static_cast<void>(Json(password).dump());
  } catch (const Json::type_error&) {  // whose message quotes a byte
    reject(" is neither UTF-8 nor UTF-16");
  }
  return password;
}

}  // namespace

Login::Login(std::string user, const std::string& password_file) : user_(std::move(user)) {
  if (!exists()) return;
  file_ = std::filesystem::absolute(password_file);  // since the program may change directory
  password_ = read_password(file_);
}

Login::~Login() { wipe(password_.data(), password_.size()); }

const std::string& Login::password() {
  try {
    // A pipe gives its contents only once.
    if (std::filesystem::is_regular_file(file_)) password_ = read_password(file_);
  } catch (const std::runtime_error&) {
    // The file is being replaced, or the program has dropped the right to read it.
  }
  return password_;
}

}  // namespace farseal::pool
