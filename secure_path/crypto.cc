#include "secure_path/crypto.h"

namespace farseal::secure {
namespace {

RouteChoice on_cpu(Crypto crypto, EngineChoice choice) {
  return {{crypto, choice.engine}, choice.engine == nullptr ? choice.refusal : nullptr};
}

}  // namespace

RouteChoice choose_route(Crypto wanted, EngineChoice (*gcrypt)(), bool cpu_is_emulated) {
  switch (wanted) {
    case Crypto::aesni:
      return on_cpu(wanted, aesni_engine());
    case Crypto::vaes:
      return on_cpu(wanted, vaes_engine());
    case Crypto::gcrypt:
      return on_cpu(wanted, gcrypt != nullptr ? gcrypt() : EngineChoice{nullptr, "it needs the Linux host"});
    case Crypto::automatic:
      if (cpu_is_emulated) return {{Crypto::rnic}};
      for (const auto offer : {vaes_engine, aesni_engine}) {
        if (CpuEngine* engine = offer().engine) return {{wanted, engine}};
      }
      return {{Crypto::rnic}};
    case Crypto::rnic:
    case Crypto::none:
      break;
  }
  return {{wanted}};
}

}  // namespace farseal::secure
