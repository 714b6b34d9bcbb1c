#include <gmock/gmock.h>

#include <filesystem>

#include "launch/linux_options.h"
#include "launch/shared_block.h"

namespace farseal::launch {
namespace {

using testing::HasSubstr;

static_assert(offsetof(farseal_options, named) == 23 * sizeof(u64), "cli/farseal/far.py has this layout");

std::string fault_in(std::vector<const char*> words, Options::Source source = Options::Source::program,
                     Host host = boot) {
  words.push_back(nullptr);
  try {
    return options_from(words.data(), Options(host, source)).check().c_str();
  } catch (const std::runtime_error& error) {
    return error.what();
  }
}

TEST(Options, EveryNumberTakesItsLimitsAndNothingBeyond) {
  for (const Option& option : option_table) {
    if (option.type > Type::count) continue;
    const auto takes = [&](u64 number) {
      return Options(boot).set(option.name, format_value(option, number).view()).empty();
    };
    EXPECT_TRUE(takes(option.least) && takes(option.most)) << option.name;
    EXPECT_FALSE(takes(option.least - 1) || takes(option.most + option.most / 64 + 1)) << option.name;
    EXPECT_TRUE(option.initial_text != nullptr || takes(option.initial)) << option.name;
  }
}

TEST(Options, EveryFieldOfTheCStructReachesItsOption) {
  const farseal_options fields{sizeof(fields), mib,       2 * mib, 3,         4 * mib,  "gcrypt",
                               "busy",         "backing", "stats", "aes-gcm", "trend",  5,
                               UINT64_MAX,     "nodes",   "pool",  "cred",    "nic",    2,
                               "rpc",          "tree",    3,       8192,      "signal", nullptr};
  const Options options = options_from(fields);
  EXPECT_THAT((std::array{options.number("local"), options.number("memnode-size"),
                          options.number("link-delay"), options.number("timeout"), options.number("replicas"),
                          options.number("tree-depth"), options.number("tree-cache")}),
              testing::ElementsAre(mib, 2 * mib, 3, 4 * mib, 2, 3, 8192));
  EXPECT_THAT((std::array{options.text("backing"), options.text("stats"), options.text("memnode"),
                          options.text("pool"), options.text("credential"), options.text("nic-keys")}),
              testing::ElementsAre("backing", "stats", "nodes", "pool", "cred", "nic"));
  EXPECT_EQ(options.choice<secure::Crypto>("crypto"), secure::Crypto::gcrypt);
  EXPECT_EQ(options.choice<secure::Cipher>("cipher"), secure::Cipher::aes_gcm);
  EXPECT_EQ(options.choice<dilos::PrefetchPolicy>("prefetch"), dilos::PrefetchPolicy::trend);
  EXPECT_EQ(options.choice<fabric::Allocation>("allocation"), fabric::Allocation::rpc);
  EXPECT_EQ(options.choice<freshness::Freshness>("freshness"), freshness::Freshness::tree);
  EXPECT_EQ(options.choice<Faults>("faults"), Faults::signal);
}

TEST(Options, NamedOptionsOverrideTheFieldsInAnyCase) {
  const std::array<const char*, 4> named{"local=1.5MiB", "cipher=AES-GCM", "credential=A=b", nullptr};
  farseal_options fields = FARSEAL_OPTIONS_INIT;
  fields.local_bytes = gib;
  fields.named = named.data();
  const Options options = options_from(fields);
  EXPECT_EQ(options.number("local"), 1536 * kib);
  EXPECT_EQ(options.choice<secure::Cipher>("cipher"), secure::Cipher::aes_gcm);
  EXPECT_EQ(options.text("credential"), "A=b");
}

TEST(Options, ANicModelIsAPresetAndParts) {
  const auto numbers_of = [](const char* text) {
    Options options(library);
    EXPECT_EQ(options.set("nic-model", text).view(), "") << text;
    options.replace_texts([](auto... /*text*/) { return std::string_view(); });
    const rnic::NicModel& model = options.nic_model();
    return std::array{model.offload_ns, model.pcie_ns, model.megabits_per_second,
                      u64{options.delays_transfers()}};
  };
  for (const char* text :
       {"paper", "PAPER", "offload=1us,pcie=0.9us,rate=100G", "rate=100 Gbit/s, pcie=900ns, offload = 1 µs"})
    EXPECT_THAT(numbers_of(text), testing::ElementsAre(1000, 900, 100'000, true));
  EXPECT_THAT(numbers_of("paper,offload=2us,rate=0"), testing::ElementsAre(2000, 900, 0, true));
  EXPECT_THAT(numbers_of("rate=2.5gbps"), testing::ElementsAre(0, 0, 2500, true));
  for (const char* text : {"", "none", "offload=0"}) EXPECT_THAT(numbers_of(text), testing::Each(0));
}

TEST(Options, ARefusalNamesItsCause) {
  const std::vector<std::pair<std::vector<const char*>, const char*>> cases{
      {{"local"}, "NAME=VALUE"},
      {{"lokal=1m"}, "there is no option lokal"},
      {{"local="}, "local takes a size from 256K to 8T"},
      {{"timeout=5"}, "timeout takes a time from 1ns to 100000h, not '5'"},
      {{"faults=signal"}, "only for the library"},
      {{"replicas=2"}, "replicas 2 needs as many memnode addresses"},
      {{"replicas=3", "memnode=tcp://a:1, tcp://b:1,"}, "replicas 3 needs as many"},
      {{"memnode=tcp://a:1, tcp://a:1"}, "tcp://a:1 is given twice"},
      {{"memnode=SHM://,tcp://a:1"}, "one embedded node"},
      {{"memnode=shm://", "pool=etcd://a"}, "one embedded node"},
      {{"memnode=tcp://a:1", "timeout=9ms"}, "from 10ms to 168h"},
      {{"pool=etcd://a", "timeout=169h"}, "from 10ms to 168h"},
      {{"link-delay=5s"}, "link-delay must be shorter than timeout, which is 5s"},
      {{"nic-model=fast"},
       "nic-model takes paper, none, or parts as in offload=1us,pcie=0.9us,rate=100G, not 'fast'"},
      {{"nic-model=offload=1"}, "nic-model offload takes a time up to 1s, such as 1us, not '1'"},
      {{"nic-model=pcie=2s"}, "pcie takes a time up to 1s"},
      {{"nic-model=pcie"}, "pcie takes a time"},
      {{"nic-model=rate=100"}, "rate takes bits a second"},
      {{"nic-model=rate=100GB"}, "rate takes bits a second"},
      {{"nic-model=rate=99m"}, "from 100M to 100T"},
      {{"nic-model=rate=1g,rate=2g"}, "has rate twice"},
      {{"nic-model=rate=1g,paper"}, "'paper' comes too late"},
      {{"nic-model=offload=1s", "link-delay=4s"}, "must add up to less than timeout"},
      {{"backing=file"}, "backing needs memnode-size"},
      {{"backing=file", "memnode-size=1m", "pool=etcd://a"}, "is for the embedded node"}};
  for (const auto& [words, cause] : cases) EXPECT_THAT(fault_in(words), HasSubstr(cause));
  EXPECT_EQ(fault_in({"replicas=4", "pool=etcd://a", "timeout=10ms"}), "");
}

TEST(Options, OnlyACommandRefusesAnOptionThatHasNoEffect) {
  for (const char* word :
       {"tree-depth=3", "tree-cache=1m", "credential=file", "nic-keys=file", "allocation=rpc"}) {
    EXPECT_EQ(fault_in({word}), "");
    EXPECT_THAT(fault_in({word}, Options::Source::command), HasSubstr("needs --"));
    EXPECT_EQ(fault_in({word, "freshness=tree", "memnode=tcp://a:1"}, Options::Source::command), "");
  }
}

TEST(Options, AHostRefusesAnotherHostsOptionUnlessItIsTheDefault) {
  EXPECT_THAT(fault_in({"shed-after=1s"}, Options::Source::command, run),
              HasSubstr("--shed-after is not for `run`, only for `boot`"));
  EXPECT_EQ(fault_in({"workers=1", "shed-after=200ms"}, Options::Source::command, run), "");
}

TEST(Options, KeptOnesOwnTheirTextAndWriteNoFile) {
  std::string node = "tcp://a:1";
  Options options(library);
  for (const auto& [name, text] :
       {std::pair<const char*, std::string_view>{"memnode", node}, {"credential", "file"}, {"stats", "out"}})
    ASSERT_TRUE(options.set(name, text).empty());
  const KeptOptions kept(options);
  node[0] = '?';
  EXPECT_EQ(kept.get().text("memnode"), "tcp://a:1");
  EXPECT_EQ(kept.get().text("credential"), (std::filesystem::current_path() / "file").native());
  EXPECT_FALSE(kept.get().is_given("stats"));
}

TEST(Options, APagerOnANetworkWaitsAMinuteUnlessToldOtherwise) {
  const auto block = std::make_unique<SharedBlock>();
  Options options(iso);
  const auto wait_ns = [&](const char* name, const char* value) {
    EXPECT_TRUE(options.set(name, value).empty());
    block->take_options(options);
    return block->options.number("timeout");
  };
  EXPECT_EQ(wait_ns("memnode", "shm://"), 5 * second_ns);
  EXPECT_EQ(wait_ns("memnode", "tcp://a:1"), 60 * second_ns);
  EXPECT_EQ(wait_ns("timeout", "5s"), 5 * second_ns);
}

}  // namespace
}  // namespace farseal::launch
