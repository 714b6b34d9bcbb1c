#pragma once

namespace farseal::linux_host {

// This library defines some of the C library's functions, and a program that is linked with it calls those.
// One that has loaded it with dlopen(), as Python does, is bound to the C library's. This binds every object
// to ours, and those that are loaded later too. Only the first call does anything. Throws.
void stand_in_front_of_c_library();

}  // namespace farseal::linux_host
