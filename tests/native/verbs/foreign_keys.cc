// foreign-keys URL OWNER_CREDENTIAL OTHER_CREDENTIAL: what a real device lets one tenant of a memory node do
// with another's key. Prints a line for each transfer, for tests/test_soft_roce.py.
#include <iostream>

#include "tests/native/verbs/window_probe.h"

namespace farseal::test {
namespace {

using fabric::Remote;

constexpr u64 patience_ns = 60'000'000'000;

class Tenant {
 public:
  Tenant(const std::string& url, const std::string& credential)
      : credential_(fabric::read_credential(credential)),
        session_(fabric::NodeAddress::parse(url), credential_, patience_ns) {
    session_.connect(deadline());
    const wire::Grant grant = session_.ask({page_bytes, 1}, deadline());
    page_ = {grant.address, grant.key};
  }
  ~Tenant() { session_.leave(deadline()); }

  Remote page() const { return page_; }

  std::string write(Remote remote, char letter) { return transfer(remote, false, letter); }
  std::string read(Remote remote) { return transfer(remote, true, '?'); }

 private:
  static posix::Deadline deadline() { return posix::Deadline(patience_ns); }

  // On a new connection, since a refusal ends one.
  std::string transfer(Remote remote, bool reading, char letter) {
    return move_page(*transport_->connect(session_.dial(0, deadline())), remote, reading, letter);
  }

  fabric::Credential credential_;
  fabric::Session session_;
  std::unique_ptr<fabric::Transport> transport_ = fabric::make_verbs_transport({});
  Remote page_;
};

void run(const std::string& url, const std::string& owners, const std::string& others) {
  Tenant owner(url, owners);
  Tenant other(url, others);
  std::cout << "owner writes its own: " << owner.write(owner.page(), 'A') << "\n"
            << "other writes its own: " << other.write(other.page(), 'B') << "\n"
            << "other reads with the owner's key: " << other.read(owner.page()) << "\n"
            << "other writes with the owner's key: " << other.write(owner.page(), 'X') << "\n"
            << "other writes there with its own key: "
            << other.write({owner.page().address, other.page().key}, 'X') << "\n"
            << "other reads a byte beyond its own: " << other.read(other.page().at(1)) << "\n"
            << "owner reads its own: " << owner.read(owner.page()) << "\n"
            << "other reads its own: " << other.read(other.page()) << "\n";

  WindowTenant chunk_owner(url, owners);
  WindowTenant chunk_other(url, others);
  const auto surprises = probe_windows(chunk_owner, chunk_other, 4);
  std::cout << "surprises with windows: " << surprises.size() << "\n";
  for (const auto& [step, outcome] : surprises) std::cout << step << ": " << outcome << "\n";
}

}  // namespace
}  // namespace farseal::test

int main(int count, char** arguments) {
  try {
    if (count != 4) farseal::posix::fail("usage: foreign-keys URL OWNER_CREDENTIAL OTHER_CREDENTIAL");
    farseal::test::run(arguments[1], arguments[2], arguments[3]);
    return 0;
  } catch (const std::exception& error) {
    std::cerr << error.what() << "\n";
    return 1;
  }
}
