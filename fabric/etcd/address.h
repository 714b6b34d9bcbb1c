#pragma once

#include <string>
#include <vector>

#include "fabric/etcd/http.h"

namespace farseal::pool {

// The parts of etcd[s]://HOST[:PORT][,HOST[:PORT]...][/NAME][?PARAMETER=VALUE[&...]].
struct Address {
  // Throws, naming the part that is wrong but never quoting what may be a password. It opens no file.
  static Address parse(const std::string& url);

  std::vector<std::string> endpoints{};  // each HOST:PORT; never empty
  std::string name = "default";
  std::string label{};  // for messages: the URL without its parameters
  Tls tls{};
  std::string user{};
  std::string password_file{};
};

}  // namespace farseal::pool
