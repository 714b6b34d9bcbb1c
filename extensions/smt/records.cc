#include "extensions/smt/records.h"

#include <algorithm>

namespace farseal::smt {
namespace {

constexpr u8 application_data = 23;
constexpr size_t iv_bytes = 12;

std::array<u8, record_header_bytes> header_for(size_t record_bytes) {
  const size_t length = record_bytes - record_header_bytes;
  return {application_data, 3, 3, static_cast<u8>(length >> 8), static_cast<u8>(length)};
}

EVP_CIPHER* cipher_of(Suite suite) {
  static EVP_CIPHER* const small = EVP_CIPHER_fetch(nullptr, "AES-128-GCM", nullptr);
  static EVP_CIPHER* const large = EVP_CIPHER_fetch(nullptr, "AES-256-GCM", nullptr);
  return suite == Suite::aes_128_gcm ? small : large;
}

}  // namespace

Bytes frame_records(std::span<const u8> first, std::span<const u8> second, u32 pad_to) {
  size_t room = round_up(first.size() + second.size(), pad_to);
  Bytes records(room +
                std::max<size_t>(round_up(room, record_capacity) / record_capacity, 1) * record_overhead);
  for (size_t start = 0; start < records.size(); start += full_record_bytes) {
    size_t own_room = std::min(room, record_capacity);
    room -= own_room;
    u8* place = copy_bytes(header_for(own_room + record_overhead), &records[start]);
    for (std::span<const u8>* part : {&first, &second}) {
      const size_t taken = std::min(own_room, part->size());
      place = copy_bytes(std::exchange(*part, part->subspan(taken)).first(taken), place);
      own_room -= taken;
    }
    *place = application_data;
  }
  return records;
}

RecordKey::RecordKey(Suite key_suite, const Secret& traffic_secret)
    : RecordKey(key_suite, expand_label(key_suite, traffic_secret, "key", key_bytes_of(key_suite)),
                expand_label(key_suite, traffic_secret, "iv", iv_bytes)) {}

RecordKey::RecordKey(Suite key_suite, const Secret& raw_key, const Secret& raw_iv)
    : suite(key_suite), key(raw_key), iv(raw_iv) {
  pki::require(cipher_ && EVP_EncryptInit_ex(cipher_.get(), cipher_of(suite), nullptr, key.bytes().data(),
                                             nullptr) == 1,
               "load a key");
}

bool RecordKey::start(const u8* header, u64 sequence, bool sealing) {
  std::array<u8, iv_bytes> nonce{};
  store_big(&nonce[iv_bytes - sizeof(sequence)], sequence);
  for (size_t index = 0; index < iv_bytes; ++index) nonce[index] ^= iv.bytes()[index];
  int none = 0;
  return EVP_CipherInit_ex(cipher_.get(), nullptr, nullptr, nullptr, nonce.data(), sealing ? 1 : 0) == 1 &&
         EVP_CipherUpdate(cipher_.get(), nullptr, &none, header, record_header_bytes) == 1;
}

u64 RecordKey::seal(std::span<u8> records, u64 sequence) {
  for (size_t offset = 0; offset < records.size(); offset += full_record_bytes) {
    u8* inner = &records[offset + record_header_bytes];
    const auto length = static_cast<int>(std::min(records.size() - offset, full_record_bytes) -
                                         record_header_bytes - record_tag_bytes);
    int written = 0;
    pki::require(
        start(&records[offset], sequence++, true) &&
            EVP_EncryptUpdate(cipher_.get(), inner, &written, inner, length) == 1 &&
            EVP_EncryptFinal_ex(cipher_.get(), inner + length, &written) == 1 &&
            EVP_CIPHER_CTX_ctrl(cipher_.get(), EVP_CTRL_GCM_GET_TAG, record_tag_bytes, inner + length) == 1,
        "seal a record");
  }
  return sequence;
}

std::optional<size_t> RecordKey::open_one(std::span<const u8> record, u64 sequence, u8* content) {
  if (record.size() < record_overhead ||
      !std::ranges::equal(record.first(record_header_bytes), header_for(record.size())))
    return std::nullopt;
  size_t length = record.size() - record_header_bytes - record_tag_bytes;
  int written = 0;
  if (!start(record.data(), sequence, false) ||
      EVP_DecryptUpdate(cipher_.get(), content, &written, &record[record_header_bytes],
                        static_cast<int>(length)) != 1 ||
      EVP_CIPHER_CTX_ctrl(cipher_.get(), EVP_CTRL_GCM_SET_TAG, record_tag_bytes,
                          const_cast<u8*>(record.last(record_tag_bytes).data())) != 1 ||
      EVP_DecryptFinal_ex(cipher_.get(), content + length, &written) != 1)
    return std::nullopt;
  while (length > 1 && content[length - 1] == 0) --length;
  return content[length - 1] == application_data ? std::optional(length - 1) : std::nullopt;
}

std::vector<Range> RecordKey::open(std::span<const u8> records, u64 sequence, Bytes& content) {
  std::vector<Range> damage;
  if (records.empty()) damage.push_back({0, 0});
  content.resize(records.size());
  size_t filled = 0;
  for (size_t offset = 0; offset < records.size(); offset += full_record_bytes) {
    const std::span<const u8> record =
        records.subspan(offset, std::min(records.size() - offset, full_record_bytes));
    const std::optional<size_t> length = open_one(record, sequence++, &content[filled]);
    if (!length) damage.push_back({static_cast<u32>(offset), static_cast<u32>(record.size())});
    filled += length.value_or(0);
  }
  content.resize(damage.empty() ? filled : 0);
  return damage;
}

std::shared_ptr<RecordKey> KeyLine::key_for(u64 id) {
  const u64 generation = id >> id_bits_;
  if (generation > ((highest_ + id_window) >> id_bits_) + 1) return nullptr;
  for (; next_generation_ <= generation; ++next_generation_) {
    keys_[next_generation_] = std::make_shared<RecordKey>(suite_, next_secret_);
    next_secret_ = expand_label(suite_, next_secret_, "traffic upd");
  }
  const auto found = keys_.find(generation);
  return found != keys_.end() ? found->second : nullptr;
}

void KeyLine::note_highest(u64 id) {
  highest_ = std::max(highest_, id);
  if (highest_ > id_window) keys_.erase(keys_.begin(), keys_.lower_bound((highest_ - id_window) >> id_bits_));
}

}  // namespace farseal::smt
