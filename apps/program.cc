#include "apps/program.h"

#include <cstdlib>

#include "apps/reassembler.h"
#include "apps/smt_front.h"

namespace farseal::apps {
namespace {

size_t handle_packet(void* reassembler, const void* request, size_t request_bytes, void* reply) {
  return static_cast<Reassembler*>(reassembler)->handle(request, request_bytes, reply);
}

void load_and_serve(const DataSet& data, const Loader& load, const SmtFront::Options& smt) {
  // First, so that a bad address or file is found before the loading.
  const std::unique_ptr<SmtFront> front = smt.listen.empty() ? nullptr : std::make_unique<SmtFront>(smt);
  // These programs change their regions only through the C library, so on Linux they skip the check for that.
  setenv("FARSEAL_FAULTS", "signal-unchecked", 0);
  const std::unique_ptr<farseal_pager, decltype(&farseal_close)> pager(farseal_open(nullptr), farseal_close);
  if (!pager) throw std::runtime_error(farseal_error());
  const std::unique_ptr<Service> service = load(pager.get(), data);
  Reassembler reassembler(*service);
  if (front) front->serve(reassembler);
  if (farseal_serve(pager.get(), handle_packet, &reassembler) != 0) {
    throw std::runtime_error(farseal_error());
  }
}

}  // namespace

int run_program(const char* name, int argc, char** argv, const Loader& load, std::vector<Flag> flags) {
  SmtFront::Options smt;
  flags.insert(flags.end(), {text_flag("--listen", "smt://HOST:PORT", smt.listen),
                             text_flag("--identity", "FILE", smt.identity),
                             number_flag("--pad-to", 1, smt::largest_padding, smt.pad_to)});
  return run_command(name, argc, argv, std::move(flags),
                     [&](const DataSet& data) { load_and_serve(data, load, smt); });
}

}  // namespace farseal::apps
