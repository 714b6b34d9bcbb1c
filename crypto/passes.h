// The functions that are compiled for more than x86-64's baseline. Check cpu_features() before a call.
//
// They take plain data only. If their files called an inline function that other files use too, the
// linker could keep the copy with the newer instructions for everyone.
#pragma once

#include "crypto/key_schedule.h"
#include "crypto/page_format.h"

namespace farseal::secure {

void aesni_expand_xts_key(const u8* raw, size_t raw_bytes, KeySchedule& schedule);
void aesni_expand_gcm_key(const u8* raw, size_t raw_bytes, KeySchedule& schedule);
void aesni_xts_seal(const KeySchedule& schedule, Tweak tweak, const u8* page, u8* sealed);
bool aesni_xts_open(const KeySchedule& schedule, Tweak tweak, const u8* sealed, u8* page);
void aesni_gcm_seal(const KeySchedule& schedule, Tweak tweak, const u8* page, u8* sealed);
bool aesni_gcm_open(const KeySchedule& schedule, Tweak tweak, const u8* sealed, u8* page);
void emulated_xts_seal(const KeySchedule& schedule, Tweak tweak, const u8* page, u8* sealed);
bool emulated_xts_open(const KeySchedule& schedule, Tweak tweak, const u8* sealed, u8* page);
u64 pclmulqdq_page_crc(const u8* page);

void vaes_xts_seal(const KeySchedule& schedule, Tweak tweak, const u8* page, u8* sealed);
bool vaes_xts_open(const KeySchedule& schedule, Tweak tweak, const u8* sealed, u8* page);
void vaes_gcm_seal(const KeySchedule& schedule, Tweak tweak, const u8* page, u8* sealed);
bool vaes_gcm_open(const KeySchedule& schedule, Tweak tweak, const u8* sealed, u8* page);

void vaes512_xts_seal(const KeySchedule& schedule, Tweak tweak, const u8* page, u8* sealed);
bool vaes512_xts_open(const KeySchedule& schedule, Tweak tweak, const u8* sealed, u8* page);

}  // namespace farseal::secure
