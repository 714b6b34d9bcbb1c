#pragma once

#include <string>

namespace farseal::pool {

// An etcd user, and the password that a file holds for it.
class Login {
 public:
  // Throws unless the file holds a password. With no user there is no file.
  Login(std::string user, const std::string& password_file);
  ~Login();

  bool exists() const { return !user_.empty(); }
  const std::string& user() const { return user_; }
  const std::string& file() const { return file_; }
  // Reads the file again, so that the password can be changed. If that fails, the last one stands.
  const std::string& password();

 private:
  std::string user_;
  std::string file_;
  std::string password_;
};

}  // namespace farseal::pool
