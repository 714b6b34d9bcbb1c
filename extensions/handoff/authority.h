// The authority admits a compute node by its machine's certificate and its software's measurement, and gives
// the node an id that no other has had. docs/handoff.md lists the files in the authority's folder.
#pragma once

#include <mutex>

#include "extensions/handoff/sealed_link.h"
#include "extensions/handoff/server.h"

namespace farseal::handoff {

using Measurement = std::array<u8, 32>;

// A file's SHA-256.
Measurement measure(const std::string& path);
std::string to_hex(const Measurement& measurement);

// Every call throws on failure.
class Authority {
 public:
  // The folder must be new or empty.
  static void create(const std::string& folder);
  static void enrol(const std::string& folder, const std::string& name, const std::string& machine_file);
  static void allow(const std::string& folder, const Measurement& measurement);

  // Serves admissions at `listen`, on threads of its own, until the object is destroyed.
  Authority(std::string folder, const std::string& listen);
  const std::string& url() const { return server_.url(); }

 private:
  void admit(SealedLink link);
  u64 next_node_id() const;

  std::string folder_;
  pki::Identity identity_;
  pki::Trust trust_;
  Server server_;
};

// A node's key for this run, with the certificate that gives its name and, as the serial number, its id.
struct Admission {
  pki::Identity identity;
  pki::Certificate authority;
};

Admission join(const std::string& authority_url, const std::string& machine_file,
               const Measurement& measurement, u64 patience_ns);

}  // namespace farseal::handoff
