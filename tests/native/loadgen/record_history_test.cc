#include "loadgen/native/record_history.h"

#include <gtest/gtest.h>
#include <malloc.h>

#include <random>

#include "apps/record_value.h"

namespace farseal::loadgen {
namespace {

constexpr u64 records = 4;

class RecordHistoryTest : public testing::Test {
 protected:
  u64 write(u64 index) {
    const u64 version = history.begin_write(index);
    history.end_write(index, version);
    return version;
  }
  bool may_read(u64 index, std::optional<u64> version) {
    return history.end_read(history.begin_read(index), version);
  }
  bool may_scan(u64 first, u64 count, const std::vector<u64>& indices) {
    return history.end_scan(history.begin_scan(first, count), indices);
  }

  RecordHistory history{{.present = records, .updatable = records, .writer = 7}};
};

TEST_F(RecordHistoryTest, AnAcknowledgedWriteHidesEveryEarlierValue) {
  const u64 other_writers = u64{8} << 44 | 5;
  EXPECT_TRUE(may_read(0, 0));
  EXPECT_TRUE(may_read(0, other_writers));
  EXPECT_FALSE(may_read(0, std::nullopt));
  const u64 first = write(0);
  const u64 second = write(0);
  EXPECT_TRUE(may_read(0, second));
  for (const u64 version : {u64{0}, other_writers, first, second + 1}) EXPECT_FALSE(may_read(0, version));
  EXPECT_TRUE(may_read(1, 0));
  EXPECT_FALSE(may_read(1, second));
}

TEST_F(RecordHistoryTest, AReadThatRacesWithAWriteMayShowEitherValue) {
  const u64 before = write(0);
  const RecordHistory::Read early = history.begin_read(0);
  const u64 after = write(0);
  EXPECT_TRUE(history.end_read(early, before));
  EXPECT_TRUE(history.end_read(early, after));
}

TEST_F(RecordHistoryTest, AValueThatHasBeenReadCannotBeTakenBack) {
  const u64 before = write(0);
  const u64 unanswered = history.begin_write(0);
  EXPECT_TRUE(may_read(0, before));
  EXPECT_TRUE(may_read(0, unanswered));
  EXPECT_FALSE(may_read(0, before));
}

TEST_F(RecordHistoryTest, RacingWritesLandInEitherOrderUntilTheNext) {
  const u64 first = history.begin_write(0);
  const u64 second = write(0);
  history.end_write(0, first);
  for (u64 count = 0; count < 3 * RecordHistory::remembered_writes; ++count) write(1);
  EXPECT_TRUE(may_read(0, first));
  EXPECT_TRUE(may_read(0, second));
  write(0);
  EXPECT_FALSE(may_read(0, first));
  EXPECT_FALSE(may_read(0, second));
}

TEST_F(RecordHistoryTest, ALostWriteMayLandLateAndExcusesNoOther) {
  const u64 lost = history.begin_write(0);
  const u64 overwritten = write(0);
  write(0);
  EXPECT_TRUE(may_read(0, lost));
  EXPECT_FALSE(may_read(0, overwritten));
}

TEST_F(RecordHistoryTest, LostWritesTakeUnderAByteEach) {
  constexpr u64 lost = 1 << 20;
  const size_t before = mallinfo2().uordblks;
  const u64 first = history.begin_write(0);
  for (u64 count = 1; count < lost; ++count) history.begin_write(0);
  EXPECT_LT(mallinfo2().uordblks, before + lost);
  write(0);
  EXPECT_TRUE(may_read(0, first));
}

TEST_F(RecordHistoryTest, ASlowReadIsNotBlamedForAWriteThatHasBeenForgotten) {
  const u64 raced = history.begin_write(0);
  write(0);
  history.end_write(0, raced);
  const RecordHistory::Read slow = history.begin_read(0);
  for (u64 count = 0; count < 3 * RecordHistory::remembered_writes; ++count) write(0);
  EXPECT_TRUE(history.end_read(slow, raced));
  EXPECT_FALSE(may_read(0, raced));
}

TEST_F(RecordHistoryTest, ARecordMustExistOnceItsInsertIsAcknowledged) {
  const u64 lost = history.begin_insert();
  const u64 inserted = history.begin_insert();
  const RecordHistory::Read early = history.begin_read(inserted);
  const RecordHistory::Scan early_scan = history.begin_scan(3, 5);
  EXPECT_EQ(history.begin_read(from_newest).index, records - 1);
  history.end_insert(inserted);

  EXPECT_TRUE(history.end_read(early, std::nullopt));
  EXPECT_TRUE(history.end_scan(early_scan, std::vector<u64>{3}));
  EXPECT_FALSE(may_read(inserted, std::nullopt));
  EXPECT_TRUE(may_read(lost, std::nullopt));
  EXPECT_EQ(history.begin_read(from_newest | 2).index, inserted - 2);
  EXPECT_TRUE(may_scan(3, 5, {3, inserted}));
  EXPECT_TRUE(may_scan(3, 5, {3, lost, inserted}));
  EXPECT_FALSE(may_scan(3, 5, {3, lost}));
}

TEST_F(RecordHistoryTest, AScanIsInOrderAndWhole) {
  EXPECT_TRUE(may_scan(1, 2, {1, 2}));
  const std::vector<std::vector<u64>> wrong{{}, {1}, {1, 3}, {2, 1}, {1, 1}, {0, 1}, {2, 3}, {1, 2, 3}};
  for (const std::vector<u64>& indices : wrong) EXPECT_FALSE(may_scan(1, 2, indices));
}

// Each request is sent, takes effect, and is answered, at random moments in that order.
TEST_F(RecordHistoryTest, AnHonestServerIsNeverBlamed) {
  struct Flight {
    int steps = 0;
    bool is_write = false;
    u64 index = 0;
    u64 version = 0;
    RecordHistory::Read read{};
  };
  std::mt19937_64 random(1);  // NOLINT(cert-msc32-c,cert-msc51-cpp)
  std::array<Flight, 32> flights;
  std::array<u64, records> held{};
  for (u64 step = 0; step < 18 * RecordHistory::remembered_writes; ++step) {
    Flight& flight = flights[random() % flights.size()];
    if (flight.steps == 0) {
      flight = {.is_write = random() % 2 == 0, .index = random() % records};
      flight.read = history.begin_read(flight.index);
      if (flight.is_write) flight.version = history.begin_write(flight.index);
    } else if (flight.steps == 1) {
      flight.version = held[flight.index] = flight.is_write ? flight.version : held[flight.index];
    } else if (!flight.is_write) {
      ASSERT_TRUE(history.end_read(flight.read, flight.version)) << step;
    } else if (random() % 1000 != 0) {  // or the reply is lost
      history.end_write(flight.index, flight.version);
    }
    flight.steps = (flight.steps + 1) % 3;
  }
}

TEST(RecordValuesTest, AnyChangedByteAndAnyOtherRecordIsNoticed) {
  for (const size_t bytes : {apps::least_value_bytes, size_t{21}, size_t{1024}}) {
    const apps::RecordValues values(3, bytes);
    std::vector<u8> value(bytes);
    values.write(5, 77, value.data());
    EXPECT_EQ(values.version_of(5, value), 77U);
    EXPECT_FALSE(values.version_of(6, value));
    EXPECT_FALSE(values.version_of(5, std::span(value).first(bytes - 1)));
    for (u8& byte : value) {
      byte ^= 1;
      EXPECT_FALSE(values.version_of(5, value));
      byte ^= 1;
    }
  }
}

}  // namespace
}  // namespace farseal::loadgen
