#include "fabric/cluster/attendance.h"

namespace farseal::fabric {

void Attendance::start(const pool::Following* pool) {
  unheard_pool_ = pool;
  report();
  has_started_ = true;
}

void Attendance::report() {
  if (unheard_pool_ != nullptr && unheard_pool_->first_contact().trouble.empty()) unheard_pool_ = nullptr;
  u64 absent = unheard_pool_ != nullptr ? 1 : 0;
  for (size_t number = 0; number < roster_.size(); ++number) {
    const Member& member = roster_[number];
    Told& told = told_[number];
    // The place of a node that has left a pool can become another's.
    if (const Text name = member.name(); name.view() != told.name.view()) told = {.name = name};
    if (member.is_connected()) {
      report_arrival(member, told);
    } else if (member.is_listed()) {
      report_absence(member, told);
    }
    absent += member.is_listed() && (told.is_absent || member.reach() >= Reach::absent) ? 1 : 0;
  }
  shared_.counters.absent_nodes.set(absent);
}

// Roster::report_changes() names a node that had joined and is lost, but it may do so before any refusal.
void Attendance::report_absence(const Member& member, Told& told) {
  const bool is_refusing = member.is_refusing();
  const bool is_missed = !member.has_joined() && (member.has_tried() || !has_started_);
  if ((!is_missed || told.is_absent) && (!is_refusing || told.is_refusing)) return;
  shared_.log("warning: ", member.explain(),
              member.has_joined() ? "" : "; going on without it until it joins");
  told.is_absent |= is_missed;
  told.is_refusing |= is_refusing;
}

void Attendance::report_arrival(const Member& member, Told& told) {
  told.is_refusing = false;
  if (std::exchange(told.has_joined, true)) return;
  const bool was_absent = std::exchange(told.is_absent, false);
  const Member* original = roster_.original_of(member);
  if (original != nullptr && roster_.is_named(member) && roster_.is_named(*original)) {
    shared_.log("warning: memory node ", member.name(), " is named twice, also as ", original->name(),
                ", and counts as one");
  } else if (has_started_ && offloads_ && !member.offloads()) {
    shared_.log("memory node ", member.name(),
                " has joined; its link has no crypto NIC, so the CPU seals its pages");
  } else if (was_absent) {
    shared_.log("memory node ", member.name(), " has joined");
  }
  if (!has_started_) offloads_ &= member.offloads();
}

}  // namespace farseal::fabric
