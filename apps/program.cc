#include "apps/program.h"

namespace farseal::apps {
namespace {

size_t handle_packet(void* service, const void* request, size_t request_bytes, void* reply) {
  return static_cast<const Service*>(service)->handle(request, request_bytes, reply);
}

void load_and_serve(const DataSet& data, const Loader& load) {
  const std::unique_ptr<farseal_pager, decltype(&farseal_close)> pager(farseal_open(nullptr), farseal_close);
  if (!pager) throw std::runtime_error(farseal_error());
  const std::unique_ptr<Service> service = load(pager.get(), data);
  if (farseal_serve(pager.get(), handle_packet, service.get()) != 0) {
    throw std::runtime_error(farseal_error());
  }
}

}  // namespace

int run_program(const char* name, int argc, char** argv, const Loader& load, std::vector<Flag> flags) {
  return run_command(name, argc, argv, std::move(flags),
                     [&](const DataSet& data) { load_and_serve(data, load); });
}

}  // namespace farseal::apps
