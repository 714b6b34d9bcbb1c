// Makes fork() give the child a copy of the far regions, as it does of other memory.
#pragma once

namespace farseal::linux_host {

class Runtime;

// From now on children inherit the pager's regions, unless its faults always arrive as signals.
void follow_forks(Runtime& runtime);
// Children that have inherited them stop when they next need a page.
void stop_following_forks(Runtime& runtime);

}  // namespace farseal::linux_host
