// On a fake configuration space, because QEMU's devices have no ASPM to turn off.
#include "unikernel/machine/pci.h"

#include <gmock/gmock.h>

#include <map>
#include <vector>

namespace farseal::kernel {
namespace {

constexpr u32 nic_identity = 0x10d3'8086;
constexpr u32 command = 4;
constexpr u32 link_control = 0x60;
// Each has a status bit set in its upper half.
constexpr u32 first_command = 0x8000'0101;
constexpr u32 first_link_control = 0x4000'0043;

std::map<u32, std::array<u32, 64>> functions;
std::vector<u32> links_written;

u32 at(u32 bus, u32 slot, u32 function = 0) { return 0x8000'0000 | bus << 16 | slot << 11 | function << 8; }
u32& word(u32 address, u32 offset) { return functions.at(address)[offset / 4]; }

u32 add_device(u32 address, u32 identity = 0x1234'8086) {
  functions[address] = {identity, first_command};
  word(address, 0x34) = 0x40;
  word(address, 0x40) = 0x5001;  // power management, and then
  word(address, 0x50) = 0x10;    // PCI Express
  word(address, link_control) = first_link_control;
  return address;
}

u32 add_bridge(u32 address, u32 secondary, u32 subordinate) {
  word(add_device(address), 0xc) = 0x81 << 16;
  word(address, 0x18) = subordinate << 16 | secondary << 8 | (address >> 16 & 0xff);
  return address;
}

class PciTest : public testing::Test {
 protected:
  PciTest() {
    functions.clear();
    links_written.clear();
  }

  static void enable_nic() {
    const std::optional<PciDevice> nic = PciDevice::find(std::array{nic_identity}, 256);
    if (!nic) FAIL() << "the NIC was not found";
    nic->enable();
  }
};

TEST_F(PciTest, ANicBehindASwitchReachesRamAndItsLinkStaysAwake) {
  const u32 lookalike = add_device(at(0, 1));
  word(lookalike, 0x18) = 0x0404'0400;  // a base address, where a bridge has its buses
  const u32 other_root_port = add_bridge(at(0, 28), 1, 1);
  const u32 root_port = add_bridge(at(0, 28, 3), 2, 4);
  const u32 switch_above = add_bridge(at(2, 0), 3, 4);
  const u32 other_switch_port = add_bridge(at(3, 0), 0, 0);
  const u32 switch_below = add_bridge(at(3, 1), 4, 4);
  const u32 nic = add_device(at(4, 0), nic_identity);
  enable_nic();

  EXPECT_EQ(word(nic, command), first_command | 0x406);
  for (const u32 bridge : {root_port, switch_above, switch_below})
    EXPECT_EQ(word(bridge, command), first_command | 6);
  for (const u32 other : {lookalike, other_root_port, other_switch_port})
    EXPECT_EQ(word(other, command), first_command);
  EXPECT_THAT(links_written, testing::ElementsAre(nic, switch_below));
  for (const u32 end : {nic, switch_below}) EXPECT_EQ(word(end, link_control), first_link_control & ~3U);
}

TEST_F(PciTest, APortThatIsOnlyLookedAtCannotReachRam) {
  const u32 root_port = add_bridge(at(0, 2), 1, 1);
  const u32 first = add_device(at(1, 0), nic_identity);
  word(first, 0xc) = 0x80 << 16;  // it has several functions
  const u32 second = add_device(at(1, 0, 1), nic_identity);
  EXPECT_FALSE(PciDevice::find(std::array{nic_identity}, 256, 2));
  const std::optional<PciDevice> port = PciDevice::find(std::array{nic_identity}, 256, 1);
  if (!port) FAIL() << "the second port was not found";
  port->enable_registers();
  EXPECT_EQ(word(first, command), first_command);
  for (const u32 each : {second, root_port}) EXPECT_EQ(word(each, command), first_command | 2);
}

TEST_F(PciTest, ASecondRootBusHasNoBridgeAboveIt) {
  const u32 other = add_bridge(at(0, 1), 1, 1);
  const u32 root_port = add_bridge(at(0x80, 2), 0x81, 0x81);
  add_device(at(0x81, 0), nic_identity);
  enable_nic();
  EXPECT_EQ(word(root_port, command), first_command | 6);
  EXPECT_EQ(word(other, command), first_command);
}

TEST_F(PciTest, AConventionalCardOnTheFirstBusHasNoLinkAndNoBridge) {
  const u32 unconfigured = add_bridge(at(0, 1), 0, 0);
  const u32 nic = add_device(at(0, 2), nic_identity);
  word(nic, 0x40) = 1;
  enable_nic();
  EXPECT_EQ(word(nic, command), first_command | 0x406);
  EXPECT_EQ(word(unconfigured, command), first_command);
  EXPECT_THAT(links_written, testing::IsEmpty());
}

}  // namespace

u32 PciDevice::read(u32 offset) const {
  return functions.contains(address_) ? word(address_, offset) : ~u32{0};
}

void PciDevice::write(u32 offset, u32 value) const {
  ASSERT_THAT(offset, testing::AnyOf(command, link_control));
  if (offset == link_control) links_written.push_back(address_);
  u32& old = word(address_, offset);
  old = (old & ~value & 0xffff'0000) | (value & 0xffff);  // a 1 clears a status bit
}

}  // namespace farseal::kernel
