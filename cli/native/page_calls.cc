// One page through one engine, as cli/farseal/page.py calls it.
#include "base/names.h"
#include "base/posix/error.h"
#include "crypto/gcrypt/engine.h"
#include "farseal.h"
#include "linux/attachment.h"
#include "linux/process_platform.h"
#include "secure_path/control_queue.h"

namespace {

using namespace farseal;

// Returns false for a page that fails its check.
bool on_rnic(const secure::PageKey& key, secure::Tweak tweak, bool sealing, const u8* input, u8* output) {
  launch::Options options(launch::library);
  options.put("memnode-size", mib);
  linux_host::Attachment attachment(options);
  linux_host::ProcessPlatform platform(attachment.dma_memory(), attachment.block().status.counters);
  secure::ControlQueue rnic(platform, attachment.link(), attachment.block().options.number("timeout"));
  if (!rnic.passes_known_answer_test(key.cipher())) posix::fail("the RNIC failed its known-answer test");
  rnic.load_key(0, key.raw(), key.cipher());
  if (sealing) rnic.seal(0, tweak, input, output);
  return sealing || rnic.open(0, tweak, input, output);
}

bool on_cpu(secure::CpuEngine& engine, const secure::PageKey& key, secure::Tweak tweak, bool sealing,
            const u8* input, u8* output) {
  if (sealing) engine.seal(key, tweak, input, output);
  const bool intact = sealing || engine.open(key, tweak, input, output);
  engine.forget_keys();
  return intact;
}

struct SecretKey {
  posix::Mapping memory = posix::Mapping::secret(sizeof(secure::PageKey));
  secure::PageKey& key = *new (memory.data()) secure::PageKey;

  ~SecretKey() { key.wipe(); }
};

}  // namespace

// Returns 1 on success, 0 for a page that fails its check, and -1 with a reason for farseal_cli_error().
extern "C" FARSEAL_API int farseal_page_convert(const char* crypto, const char* cipher_name, bool sealing,
                                                const u8* key, size_t key_bytes, u64 page_id, u64 version,
                                                const u8* input, u8* output) {
  return posix::or_error(-1, [&] {
    const std::optional<secure::Crypto> wanted = parse_name<secure::Crypto>(secure::crypto_names, crypto);
    if (!wanted || wanted == secure::Crypto::none) posix::fail("'", crypto, "' is not a crypto engine");
    const auto [route, refusal] = secure::choose_route(*wanted, secure::gcrypt_engine, false);
    if (refusal != nullptr) posix::fail("the ", crypto, " engine cannot work here: ", refusal);

    const std::optional<secure::Cipher> cipher =
        parse_name<secure::Cipher>(secure::cipher_names, cipher_name);
    if (!cipher) posix::fail("'", cipher_name, "' is not a cipher");
    const SecretKey secret;
    if (!secret.key.load({key, key_bytes}, *cipher)) {
      posix::fail(*cipher == secure::Cipher::aes_gcm
                      ? "an AES-GCM key is 16 or 32 bytes"
                      : "an XTS key is 32 or 64 bytes, in two halves that differ");
    }
    const secure::Tweak tweak{page_id, version};
    if (!tweak_fits(*cipher, tweak))
      posix::fail("AES-GCM's nonce holds a page id of 40 bits and a version of 56");
    return static_cast<int>(route.cpu == nullptr
                                ? on_rnic(secret.key, tweak, sealing, input, output)
                                : on_cpu(*route.cpu, secret.key, tweak, sealing, input, output));
  });
}
