#pragma once

#include <string>
#include <vector>

namespace farseal::pool {

// The parts of etcd://HOST[:PORT][,HOST[:PORT]...][/NAME].
struct Address {
  // Throws, naming the part that is wrong.
  static Address parse(const std::string& url);

  std::vector<std::string> endpoints;  // each HOST:PORT; never empty
  std::string name;
};

}  // namespace farseal::pool
