// What happens when the program, or the kernel on its behalf, touches a page that is not there.
#pragma once

#include "dilos/host.h"
#include "unikernel/memory/mappings_lock.h"
#include "unikernel/memory/page_table.h"

namespace farseal::kernel {

enum class Verdict : u8 { retry, unmapped, forbidden, beyond_file };

// These two may yield or sleep, and let go of the kernel lock meanwhile. The page may have gone again by the
// time that they return. `access` is one PROT_ flag.
[[nodiscard]] Verdict fault_in(u64 address, int access);
void fetch_file_page(dilos::PageNumber page, bool writing);

// May evict any page.
void make_room_for_a_copy(const ChangingMappings& changing);
// Gives an empty page those contents, in the room that was just made.
Mapping adopt_copy(const ChangingMappings& changing, dilos::PageNumber page, const u8* contents,
                   int protection);

}  // namespace farseal::kernel
