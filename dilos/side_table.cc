#include "dilos/side_table.h"

#include <bit>

namespace farseal::dilos {
namespace {

// With so many pages in use, a block's page and a parent of its own add 2% to them.
constexpr u64 pages_for_block = 96;

}  // namespace

PageEntry* SideTable::find_lone(PageNumber page) {
  uintptr_t link = lones_.load(std::memory_order_acquire);
  while (is_branch(link)) {
    if (!branch_at(link).covers(page)) return nullptr;
    link = branch_at(link).side_of(page).load(std::memory_order_acquire);
  }
  return link != 0 && lone_at(link)->page == page ? &lone_at(link)->entry : nullptr;
}

SideTable::Lone* SideTable::first_lone_from(PageNumber page) {
  uintptr_t link = lones_.load(std::memory_order_acquire);
  uintptr_t later = 0;  // the nearest subtree that lies wholly beyond the page
  while (is_branch(link) && branch_at(link).covers(page)) {
    Branch& branch = branch_at(link);
    if (page < branch.middle) later = branch.halves[1].load(std::memory_order_acquire);
    link = branch.side_of(page).load(std::memory_order_acquire);
  }
  if (link == 0) return nullptr;
  if ((is_branch(link) ? branch_at(link).middle : lone_at(link)->page) < page) link = later;
  while (is_branch(link)) link = branch_at(link).halves[0].load(std::memory_order_acquire);
  return lone_at(link);
}

// Gives the page's place, which may be a forwarding address.
PageEntry& SideTable::add(PageNumber page, bool wants_block) {
  if (PageEntry* entry = wants_block ? nullptr : find_lone(page)) return *entry;
  const Locked locked(adding_);
  if (PageEntry* place = blocks_.find(page)) return *place;
  if (wants_block) return add_block(page);
  if (PageEntry* entry = find_lone(page)) return *entry;
  return deserves_block(page) ? add_block(page) : add_lone(page);
}

// Memory that is touched in order gets its blocks at once, since each begins where a well-used one ends.
bool SideTable::deserves_block(PageNumber page) {
  const PageNumber first = round_down(page, block_pages);
  const PageNumber beside = page - first < block_pages / 2 ? first - block_pages : first + block_pages;
  u64 used = 0;
  if (PageEntry* places = blocks_.find(beside)) {
    for (PageEntry& place : std::span(places, block_pages))
      used += follow(place).glance() != PageState::empty ? 1 : 0;
  }
  if (used >= 2 * pages_for_block) return true;

  // Counting at every page would cost more than the wait does. The hash keeps regular patterns from hiding.
  if (++lones_added_ * 0x9e37'79b9'7f4a'7c15 >> 60 != 0) return false;
  used = 0;
  for (Lone* lone = first_lone_from(first); lone != nullptr && lone->page < first + block_pages;
       lone = first_lone_from(lone->page + 1))
    ++used;
  return used >= pages_for_block;
}

PageEntry& SideTable::add_block(PageNumber page) {
  const PageNumber first = round_down(page, block_pages);
  blocks_.add_leaf(page, [&](PageEntry* places) {
    for (Lone* lone = first_lone_from(first); lone != nullptr && lone->page < first + block_pages;
         lone = first_lone_from(lone->page + 1)) {
      PageEntry& place = places[lone->page - first];
      const auto address = reinterpret_cast<uintptr_t>(&lone->entry);
      place.set_link(static_cast<u32>(address));
      place.history.store(static_cast<u32>(address >> 32), std::memory_order_relaxed);
      place.marks.store(forwarded, std::memory_order_relaxed);
    }
  });
  return *blocks_.find(page);
}

// One store publishes it, so a reader sees the tree as it was before or after.
PageEntry& SideTable::add_lone(PageNumber page) {
  Link* link = &lones_;
  while (is_branch(*link) && branch_at(*link).covers(page)) link = &branch_at(*link).side_of(page);
  Lone& lone = *new (take_node()) Lone{{}, page};
  auto added = reinterpret_cast<uintptr_t>(&lone);
  if (const uintptr_t other = *link; other != 0) {
    const PageNumber others = is_branch(other) ? branch_at(other).middle : lone_at(other)->page;
    const u64 half = std::bit_floor(page ^ others);
    Branch& branch = *new (take_node()) Branch{round_down(page, 2 * half) + half, {}};
    branch.side_of(page).store(added, std::memory_order_relaxed);
    branch.side_of(others).store(other, std::memory_order_relaxed);
    added = reinterpret_cast<uintptr_t>(&branch) + 1;
  }
  link->store(added, std::memory_order_release);
  return lone.entry;
}

void SideTable::release(PageNumber first, PageNumber end) {
  blocks_.release(first, end);
  for (Lone* lone = first_lone_from(first); lone != nullptr && lone->page < end;
       lone = first_lone_from(first)) {
    if (PageEntry* place = blocks_.find(lone->page)) new (place) PageEntry{};
    remove_lone(lone->page);
  }
}

void SideTable::remove_lone(PageNumber page) {
  Link* above = nullptr;
  Link* link = &lones_;
  while (is_branch(*link)) above = std::exchange(link, &branch_at(*link).side_of(page));
  keep_node(lone_at(link->exchange(0, std::memory_order_relaxed)));
  if (above == nullptr) return;
  Branch& branch = branch_at(*above);
  above->store(branch.halves[0] | branch.halves[1], std::memory_order_relaxed);
  keep_node(&branch);
}

void* SideTable::take_node() {
  if (spare_ == nullptr) {
    auto* nodes = static_cast<Node*>(platform_.allocate_table(page_bytes));
    for (size_t left = page_bytes / sizeof(Node); left > 0; --left) keep_node(&nodes[left - 1]);
  }
  return std::exchange(spare_, spare_->next_spare);
}

void SideTable::keep_node(void* node) { spare_ = new (node) Node{.next_spare = spare_}; }

}  // namespace farseal::dilos
