// What the file system holds at the start, and what becomes of it at the end.
#pragma once

#include "unikernel/files/paths.h"
#include "unikernel/image.h"

namespace farseal::kernel {

// The image's files, and then whatever a program expects that the image lacks, and then the shares.
void fill_file_system(const Payload& payload);
// For the program's end. It needs the kernel lock, and keeps it.
void close_file_system();

// Makes the folders on the way. Does nothing if there is something there already.
void provide(std::string_view path, const Ref<Inode>& inode);

void provide_devices();
void provide_system_files();

// Whether mapping it gives anonymous memory.
bool is_zero_device(const File& file);
// Returns 0 or -errno.
i64 give_random(Transfer& transfer);

}  // namespace farseal::kernel
