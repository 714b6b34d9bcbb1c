#include "fabric/verbs/nic_keys.h"

#include <gcrypt.h>

#include <algorithm>
#include <charconv>
#include <optional>

#include "base/posix/word_file.h"

namespace farseal::verbs {

enum class NicKeys::Field : u8 { credential_id, credential, import_kek_id, import_kek };

namespace {

constexpr std::array<std::string_view, 4> field_names{"credential-id", "credential", "import-kek-id",
                                                      "import-kek"};

std::optional<u32> parse_number(std::string_view text, int base) {
  u32 number = 0;
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), number, base);
  if (error != std::errc() || end != text.data() + text.size()) return std::nullopt;
  return number;
}

const char* parse_id(std::span<const std::string> words, u32& id) {
  const std::string_view text = words.size() == 1 ? std::string_view(words[0]) : "";
  const std::optional<u32> number =
      text.starts_with("0x") ? parse_number(text.substr(2), 16) : parse_number(text, 10);
  if (!number || *number >> 24 != 0) return "must be a number from 0 to 16777215";
  id = *number;
  return nullptr;
}

// Returns the number of digits, or 0 if there is anything else. It keeps as many as fit.
size_t parse_hex(std::span<const std::string> words, std::span<u8> bytes) {
  size_t digits = 0;
  for (std::string_view word : words) {
    if (word.starts_with("0x")) word.remove_prefix(2);
    for (const char& letter : word) {
      if (letter == ':') continue;
      const std::optional<u32> digit = parse_number({&letter, 1}, 16);
      if (!digit) return 0;
      if (digits / 2 < bytes.size()) bytes[digits / 2] = static_cast<u8>(bytes[digits / 2] << 4 | *digit);
      ++digits;
    }
  }
  return digits;
}

}  // namespace

NicKeys::NicKeys(std::string path) : path_(std::move(path)) {
  const posix::WordFile file("NIC key file", path_);
  std::array<bool, field_names.size()> seen{};
  for (const posix::WordFile::Line& line : file.lines()) {
    const auto* name = std::ranges::find(field_names, line.words[0]);
    if (name == field_names.end())
      file.reject(line,
                  "expected credential-id, credential, import-kek-id or import-kek, a space and a value");
    const auto index = static_cast<size_t>(name - field_names.begin());
    if (std::exchange(seen[index], true)) file.reject(line, *name, " is given twice");
    if (const char* cause = set(static_cast<Field>(index), std::span(line.words).subspan(1)))
      file.reject(line, *name, " ", cause);
  }
  for (size_t index = 0; index < seen.size(); ++index) {
    if (!seen[index]) file.reject("it has no line for ", field_names[index]);
  }
}

// Returns what is wrong with the value, or null.
const char* NicKeys::set(Field field, std::span<const std::string> value) {
  if (field == Field::credential_id) return parse_id(value, values_->credential_id);
  if (field == Field::import_kek_id) return parse_id(value, values_->import_kek_id);
  if (field == Field::credential)
    return parse_hex(value, values_->credential) == 2 * credential_bytes ? nullptr : "must be 80 hex digits";
  const size_t digits = parse_hex(value, values_->import_kek);
  values_->import_kek_bytes = digits / 2;
  return digits == 32 || digits == 64 ? nullptr : "must be 32 or 64 hex digits";
}

void NicKeys::wrap(std::span<const u8> plain, std::span<u8> wrapped) const {
  gcry_check_version(nullptr);  // which initialises the library
  const size_t key_bytes = values_->import_kek_bytes;
  gcry_cipher_hd_t cipher = nullptr;
  gcry_error_t error = gcry_cipher_open(&cipher, key_bytes == 16 ? GCRY_CIPHER_AES128 : GCRY_CIPHER_AES256,
                                        GCRY_CIPHER_MODE_AESWRAP, 0);
  if (error == 0) error = gcry_cipher_setkey(cipher, values_->import_kek.data(), key_bytes);
  if (error == 0)
    error = gcry_cipher_encrypt(cipher, wrapped.data(), wrapped.size(), plain.data(), plain.size());
  gcry_cipher_close(cipher);  // which wipes it
  if (error != 0) posix::fail("cannot wrap a key for the NIC: ", gcry_strerror(error));
}

}  // namespace farseal::verbs
