// The fake is worth something only if it refuses what the real thing refuses. Each test breaks one rule.
#include <rdma/rdma_cma.h>

#include "crypto/known_answer.h"
#include "fabric/verbs/check/loopback.h"
#include "tests/native/verbs/rig.h"

namespace farseal::test {
namespace {

using secure::sealed_bytes;
using verbs::QueuePair;

// A proper offloaded transfer, spelt out so that any part can be changed.
struct Recipe {
  Recipe() {
    wire.sig_type = MLX5DV_SIG_TYPE_CRC;
    wire.sig.crc = &crc;
    wire.block_size = MLX5DV_BLOCK_SIZE_4096;
    signature.wire = &wire;
    signature.check_mask = MLX5DV_SIG_MASK_CRC64_XP10;
    cipher.encrypt_on_tx = true;
    cipher.signature_crypto_order = MLX5DV_SIGNATURE_CRYPTO_ORDER_SIGNATURE_BEFORE_CRYPTO_ON_TX;
    cipher.data_unit_size = MLX5DV_BLOCK_SIZE_4160;
    const secure::Tweak tweak = secure::known_tweak();
    std::memcpy(cipher.initial_tweak, &tweak, sizeof(tweak));
  }

  unsigned configure_flags = IBV_SEND_INLINE;
  u8 announced_setters = 4;
  std::string setters = "alsc";  // access, layout, signature, cipher
  u32 access = IBV_ACCESS_LOCAL_WRITE;
  std::vector<ibv_sge> layout;
  mlx5dv_sig_crc crc{MLX5DV_SIG_CRC_TYPE_CRC64_XP10, ~u64{0}};
  mlx5dv_sig_block_domain wire{};
  mlx5dv_sig_block_attr signature{};
  mlx5dv_crypto_attr cipher{};
  bool reading = false;
  unsigned data_flags = IBV_SEND_SIGNALED;
  u64 address = 0;
  u32 length = sealed_bytes;
};

void expect_violation(const char* rule) {
  EXPECT_THAT(fake_rdma::take_violations(), testing::Contains(HasSubstr(rule)));
}

std::array<u8, secure::xts128_key_bytes> known_key() {
  std::array<u8, secure::xts128_key_bytes> raw{};
  secure::known_key(raw);
  return raw;
}

struct Bench {
  Bench() {
    secure::known_page(buffer.data());
    recipe.layout = {piece(0, page_bytes), piece(page_bytes, 8)};
    recipe.cipher.dek = key.get();
  }
  ~Bench() { queue_pair().stop(); }

  ibv_sge piece(size_t offset, size_t bytes) const {
    return verbs::piece_of(buffer.region(), buffer.data() + offset, bytes);
  }
  QueuePair& queue_pair() const { return loopback.endpoint()->queue_pair; }

  int post() {
    ibv_qp_ex* builder = ibv_qp_to_qp_ex(other != nullptr ? other : queue_pair().get());
    mlx5dv_qp_ex* mlx5 = mlx5dv_qp_ex_from_ibv_qp_ex(builder);
    mlx5dv_mkey_conf_attr defaults{};
    ibv_wr_start(builder);
    builder->wr_flags = recipe.configure_flags;
    mlx5dv_wr_mkey_configure(mlx5, mkey.get(), recipe.announced_setters, &defaults);
    for (const char setter : recipe.setters) {
      if (setter == 'a') mlx5dv_wr_set_mkey_access_flags(mlx5, recipe.access);
      if (setter == 'l') mlx5dv_wr_set_mkey_layout_list(mlx5, recipe.layout.size(), recipe.layout.data());
      if (setter == 's') mlx5dv_wr_set_mkey_sig_block(mlx5, &recipe.signature);
      if (setter == 'c') mlx5dv_wr_set_mkey_crypto(mlx5, &recipe.cipher);
    }
    builder->wr_flags = recipe.data_flags;
    (recipe.reading ? ibv_wr_rdma_read : ibv_wr_rdma_write)(builder, loopback.scratch().key, 0);
    ibv_wr_set_sge(builder, mkey->lkey, recipe.address, recipe.length);
    return ibv_wr_complete(builder);
  }

  int post_plain(ibv_wr_opcode opcode, ibv_sge local, unsigned flags = IBV_SEND_SIGNALED) const {
    ibv_send_wr work{};
    work.sg_list = &local;
    work.num_sge = 1;
    work.opcode = opcode;
    work.send_flags = flags;
    work.wr.rdma.rkey = loopback.scratch().key;
    ibv_send_wr* refused = nullptr;
    return ibv_post_send(queue_pair().get(), &work, &refused);
  }

  ibv_wc_status status() const {
    ibv_wc completion{};
    return ibv_poll_cq(queue_pair().completions(), 1, &completion) == 1 ? completion.status
                                                                        : IBV_WC_GENERAL_ERR;
  }

  ibv_wc_status run() { return post() == 0 ? status() : IBV_WC_GENERAL_ERR; }

  bool seals_known_page() {
    EXPECT_EQ(run(), IBV_WC_SUCCESS);
    EXPECT_EQ(post_plain(IBV_WR_RDMA_READ, piece(2 * page_bytes, sealed_bytes)), 0);
    EXPECT_EQ(status(), IBV_WC_SUCCESS);
    return secure::is_known_sealed_page(buffer.data() + 2 * page_bytes);
  }

  mlx5dv_mkey_err_type check() const {
    mlx5dv_mkey_err record{};
    EXPECT_EQ(mlx5dv_mkey_check(mkey.get(), &record), 0);
    return record.err_type;
  }

  verbs::Device device{"fake0", verbs::Device::Interface::devx_if_possible};
  verbs::ProtectionDomain domain = device.create_domain();
  verbs::CryptoNic nic{device, domain.get(), {}, nullptr};
  verbs::Dek key = nic.load_key(known_key(), verbs::KeyTag{});
  verbs::LocalBuffer buffer{domain.get(), 4 * page_bytes};
  verbs::Mkey mkey = verbs::create_mkey(domain.get(), verbs::CrcBy::nic);
  verbs::Loopback loopback{device, domain.get(), QueuePair::Role::offloading_requester};
  Recipe recipe;
  ibv_qp* other = nullptr;  // for post(), in place of the looped-back one
};

struct Case {
  const char* name;
  void (*change)(Bench& bench, Recipe& recipe);
  int expected = 0;
};

void use_setters(Recipe& recipe, const std::string& setters) {
  recipe.setters = setters;
  recipe.announced_setters = static_cast<u8>(setters.size());
}

using FakeRules = OnFakeNic;

TEST_F(FakeRules, OnlyTheProperRecipeGivesThePublishedPage) {
  EXPECT_TRUE(Bench().seals_known_page());
  for (const Case& wrong : std::initializer_list<Case>{
           {"seed", [](Bench&, Recipe&recipe) { recipe.crc.seed = 0; }},
           {"direction", [](Bench&, Recipe&recipe) { recipe.cipher.encrypt_on_tx = false; }},
           {"tweak", [](Bench&, Recipe&recipe) { recipe.cipher.initial_tweak[15] = 1; }},
           {"pad", [](Bench&bench, Recipe&) { bench.buffer.data()[page_bytes] = 1; }},
           {"seed not reloaded", [](Bench&bench, Recipe&recipe) {
              bench.run();
              use_setters(recipe, "alc");
            }}}) {
    Bench bench;
    wrong.change(bench, bench.recipe);
    EXPECT_FALSE(bench.seals_known_page()) << wrong.name;
  }
}

TEST_F(FakeRules, ABadConfigureIsNotPosted) {
  for (const Case& wrong : std::initializer_list<Case>{
           {"not inline", [](Bench&, Recipe&recipe) { recipe.configure_flags = 0; }, EOPNOTSUPP},
           {"setter twice", [](Bench&, Recipe&recipe) { use_setters(recipe, "allsc"); }, EINVAL},
           {"setter too many", [](Bench&, Recipe&recipe) { recipe.announced_setters = 3; }, EINVAL},
           {"seed", [](Bench&, Recipe&recipe) { recipe.crc.seed = 1; }, EINVAL},
           {"no domain", [](Bench&, Recipe&recipe) { recipe.signature.wire = nullptr; }, EINVAL},
           {"two units", [](Bench&, Recipe&recipe) { recipe.cipher.data_unit_size = MLX5DV_BLOCK_SIZE_4096; },
            EINVAL},
           {"long layout", [](Bench&bench, Recipe&recipe) { recipe.layout.assign(5, bench.piece(0, 8)); },
            ENOMEM},
           {"mkey with no signature",
            [](Bench&bench, Recipe&) {
              bench.mkey = verbs::create_mkey(bench.domain.get(), verbs::CrcBy::cpu);
            },
            EINVAL}}) {
    Bench bench;
    wrong.change(bench, bench.recipe);
    EXPECT_EQ(bench.post(), wrong.expected) << wrong.name;
  }
  EXPECT_EQ(fake_rdma::census().doorbells, 0U);

  Bench bench;
  bench.recipe.announced_setters = 5;
  EXPECT_EQ(bench.post(), EINVAL);
  expect_violation("short of its setters");
}

TEST_F(FakeRules, ABadTransferFailsAndFlushesWhatFollows) {
  for (const Case& wrong : std::initializer_list<Case>{
           {"length", [](Bench&, Recipe& recipe) { recipe.length = sealed_bytes - 8; }, IBV_WC_LOC_LEN_ERR},
           {"CRC outside the cipher",
            [](Bench&, Recipe& recipe) { recipe.cipher.signature_crypto_order = {}; }, IBV_WC_LOC_LEN_ERR},
           {"no pad", [](Bench&, Recipe& recipe) { recipe.layout.pop_back(); }, IBV_WC_LOC_PROT_ERR},
           {"not zero-based", [](Bench&, Recipe& recipe) { recipe.address = recipe.layout[0].addr; },
            IBV_WC_LOC_PROT_ERR},
           {"unregistered", [](Bench&, Recipe& recipe) { --recipe.layout[0].addr; }, IBV_WC_LOC_PROT_ERR},
           {"no cipher", [](Bench&, Recipe& recipe) { use_setters(recipe, "als"); }, IBV_WC_LOC_PROT_ERR},
           {"key tag", [](Bench&, Recipe& recipe) { recipe.cipher.keytag[7] = 1; }, IBV_WC_LOC_PROT_ERR},
           {"inline data", [](Bench&, Recipe& recipe) { recipe.data_flags |= IBV_SEND_INLINE; },
            IBV_WC_LOC_QP_OP_ERR},
           {"no local write",
            [](Bench&, Recipe& recipe) {
              recipe.reading = true;
              recipe.access = 0;
            },
            IBV_WC_LOC_PROT_ERR}}) {
    Bench bench;
    wrong.change(bench, bench.recipe);
    EXPECT_EQ(bench.run(), wrong.expected) << wrong.name;
    bench.post_plain(IBV_WR_RDMA_WRITE, bench.piece(0, 1), 0);
    EXPECT_EQ(bench.status(), IBV_WC_WR_FLUSH_ERR) << wrong.name;
  }
}

TEST_F(FakeRules, ABadPageCompletesWithSuccessAndShowsOnlyInTheCheck) {
  Bench bench;
  bench.recipe.reading = true;  // zeros, which nobody sealed
  ASSERT_EQ(bench.run(), IBV_WC_SUCCESS);
  EXPECT_NE(bench.buffer.data()[0] | (bench.buffer.data()[1] ^ 1), 0);
  EXPECT_EQ(bench.check(), MLX5DV_MKEY_SIG_BLOCK_BAD_GUARD);
  EXPECT_EQ(bench.check(), MLX5DV_MKEY_NO_ERR);

  bench.recipe.signature.check_mask = 0;
  ASSERT_EQ(bench.run(), IBV_WC_SUCCESS);
  EXPECT_EQ(bench.check(), MLX5DV_MKEY_NO_ERR);
}

TEST_F(FakeRules, AnMkeyServesOneTransferAtATimeAndIsCheckedAfterIt) {
  Bench bench;
  bench.recipe.reading = true;
  bench.post();
  fake_rdma::run_requests();
  EXPECT_EQ(bench.check(), MLX5DV_MKEY_NO_ERR);
  expect_violation("checked before");
  bench.status();
  bench.post();
  expect_violation("never checked");
  bench.post();
  expect_violation("configured while");
  bench.mkey.reset();
  expect_violation("destroyed while");
}

TEST_F(FakeRules, AWriteOvertakesAReadUnlessItIsFenced) {
  for (const bool fenced : {false, true}) {
    const Bench bench;
    bench.post_plain(IBV_WR_RDMA_READ, bench.piece(page_bytes, 2));
    bench.post_plain(IBV_WR_RDMA_WRITE, bench.piece(0, 2), fenced ? IBV_SEND_FENCE : 0);
    EXPECT_EQ(bench.status(), IBV_WC_SUCCESS);
    EXPECT_EQ(bench.buffer.data()[page_bytes + 1], fenced ? 0 : 1);
  }
}

TEST_F(FakeRules, UnsignaledEntriesKeepTheirRoomAndAPageTakesThree) {
  Bench bench;
  for (size_t entry = 0; entry < 3 * Channel::depth - 2; ++entry)
    ASSERT_EQ(bench.post_plain(IBV_WR_RDMA_WRITE, bench.piece(0, 1), 0), 0);
  fake_rdma::run_requests();
  EXPECT_EQ(bench.post(), ENOMEM);
  bench.post_plain(IBV_WR_RDMA_WRITE, bench.piece(0, 1));
  EXPECT_EQ(bench.status(), IBV_WC_SUCCESS);
  EXPECT_EQ(bench.post(), 0);
}

TEST_F(FakeRules, AKeyComesInTheFormThatTheDeviceDemands) {
  for (const bool wrapped_only : {false, true}) {
    fake_rdma::install({{.wrapped_only = wrapped_only}});
    for (const bool devx : {false, true}) {
      const verbs::Device device("fake0", static_cast<verbs::Device::Interface>(devx));
      const verbs::ProtectionDomain domain = device.create_domain();
      mlx5dv_dek_init_attr plaintext{};
      plaintext.pd = domain.get();
      EXPECT_EQ(mlx5dv_dek_create(device.context(), &plaintext), nullptr);
      plaintext.comp_mask = MLX5DV_DEK_INIT_ATTR_CRYPTO_LOGIN;
      EXPECT_EQ(verbs::Dek(mlx5dv_dek_create(device.context(), &plaintext)) != nullptr,
                devx && !wrapped_only);
    }
  }
}

TEST_F(FakeRules, AQueuePairIsMadeAndConnectedByTheBook) {
  Bench bench;
  ibv_qp_init_attr_ex wanted{};
  wanted.send_cq = wanted.recv_cq = ibv_create_cq(bench.device.context(), 1, nullptr, nullptr, 0);
  wanted.cap.max_send_wr = 8;
  wanted.cap.max_inline_data = 187;
  wanted.qp_type = IBV_QPT_RC;
  wanted.comp_mask = IBV_QP_INIT_ATTR_PD | IBV_QP_INIT_ATTR_SEND_OPS_FLAGS;
  wanted.pd = bench.domain.get();
  wanted.send_ops_flags = IBV_QP_EX_WITH_RDMA_WRITE;
  mlx5dv_qp_init_attr mlx5{};
  mlx5.comp_mask = MLX5DV_QP_INIT_ATTR_MASK_SEND_OPS_FLAGS;
  mlx5.send_ops_flags = MLX5DV_QP_EX_WITH_MKEY_CONFIGURE;
  bench.other = mlx5dv_create_qp(bench.device.context(), &wanted, &mlx5);
  expect_violation("IBV_QP_EX_WITH_LOCAL_INV");
  EXPECT_EQ(bench.post(), ENOMEM);  // one byte short of room for the configure

  use_setters(bench.recipe, "als");
  EXPECT_EQ(bench.post(), EINVAL);
  expect_violation("before RTS");
  ibv_qp_attr state{};
  for (const ibv_qp_state next : {IBV_QPS_INIT, IBV_QPS_RTS, IBV_QPS_ERR}) {
    state.qp_state = next;
    EXPECT_EQ(ibv_modify_qp(bench.other, &state, IBV_QP_STATE), next == IBV_QPS_ERR ? 0 : EINVAL);
  }
  EXPECT_EQ(bench.post(), 0);
  expect_violation("scatter-to-CQE");
  fake_rdma::run_requests();
  expect_violation("overflowed");
  bench.recipe.reading = true;
  EXPECT_EQ(bench.post(), EINVAL);
  expect_violation("not created with");

  EXPECT_EQ(ibv_destroy_cq(wanted.send_cq), EBUSY);
  expect_violation("before its queue pair");
  ibv_destroy_qp(bench.other);
  ibv_destroy_cq(wanted.send_cq);
}

TEST_F(FakeRules, NothingGoesBeforeItsUsers) {
  const Bench bench;
  EXPECT_EQ(ibv_dealloc_pd(bench.domain.get()), EBUSY);
  expect_violation("protection domain");
  EXPECT_NE(ibv_close_device(bench.device.context()), 0);
  expect_violation("device was closed");
  {
    const verbs::LocalBuffer fleeting(bench.domain.get(), page_bytes);
    bench.post_plain(IBV_WR_RDMA_READ, verbs::piece_of(fleeting.region(), fleeting.data(), 1));
  }
  expect_violation("deregistered");
}

TEST_F(FakeRules, TheConnectionManagerKeepsItsLimits) {
  const verbs::EventQueue events;
  const verbs::ConnectionId id = events.create_id();
  rdma_conn_param offer{};
  EXPECT_EQ(rdma_resolve_route(id.get(), 1), -1);
  ASSERT_EQ(rdma_resolve_addr(id.get(), nullptr, address_of("127.0.0.1").get(), 1), 0);
  EXPECT_EQ(rdma_connect(id.get(), &offer), -1);
  ASSERT_EQ(rdma_resolve_route(id.get(), 1), 0);
  EXPECT_EQ(rdma_establish(id.get()), -1);
  offer.initiator_depth = 17;
  EXPECT_EQ(rdma_connect(id.get(), &offer), -1);
  offer.initiator_depth = 16;
  offer.private_data_len = 57;
  EXPECT_EQ(rdma_connect(id.get(), &offer), -1);

  const verbs::Event held = events.take();
  EXPECT_EQ(rdma_destroy_id(id.get()), -1);
  expect_violation("would hang");
  rdma_destroy_event_channel(id->channel);
  expect_violation("before its ids");
}

}  // namespace
}  // namespace farseal::test
