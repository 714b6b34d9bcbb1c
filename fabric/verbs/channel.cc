#include "fabric/verbs/channel.h"

#include "base/posix/clock.h"

namespace farseal::verbs {
namespace {

constexpr u64 watch_interval_ns = 1'000'000;
// On the id of a configure, which is otherwise its transfer's.
constexpr u64 of_configure = u64{1} << 63;

// Null if the failure is our own NIC's.
const char* describe_distant(ibv_wc_status status) {
  switch (status) {
    case IBV_WC_RETRY_EXC_ERR:
    case IBV_WC_RESP_TIMEOUT_ERR:
      return "its RDMA device no longer answers";
    case IBV_WC_REM_ACCESS_ERR:
      return "it refused access to its memory";
    case IBV_WC_REM_INV_REQ_ERR:
    case IBV_WC_REM_OP_ERR:
    case IBV_WC_REM_ABORT_ERR:
    case IBV_WC_RNR_RETRY_EXC_ERR:
    case IBV_WC_BAD_RESP_ERR:
      return "its RDMA device failed a request";
    case IBV_WC_WR_FLUSH_ERR:
      return "the queue pair is in error";
    default:
      return nullptr;
  }
}

bool overlap(const fabric::Transfer& a, const fabric::Transfer& b) {
  return a.remote.key == b.remote.key && a.remote.address < b.remote.address + b.length &&
         b.remote.address < a.remote.address + a.length;
}

unsigned flags_of(const Request& request) {
  return IBV_SEND_SIGNALED | (request.fenced ? IBV_SEND_FENCE : 0);
}

}  // namespace

VerbsChannel::VerbsChannel(std::shared_ptr<Endpoint> endpoint, std::unique_ptr<MkeyPool> mkeys,
                           const ibv_mr* local_memory)
    : endpoint_(std::move(endpoint)),
      staging_(endpoint_->queue_pair.domain(), depth * secure::staging_bytes),
      mkeys_(std::move(mkeys)),
      local_memory_(local_memory) {}

VerbsChannel::~VerbsChannel() {
  if (finished_ != posted_ || configures_awaited_ != 0)
    endpoint_->queue_pair.stop();  // before its buffers and mkeys go
}

void VerbsChannel::start(const fabric::Transfer& transfer) {
  if (fault_ != nullptr) return;
  if (const char* objection = objection_to(transfer)) return break_with(objection);

  Request& request = request_at(started_);
  request = {.transfer = transfer,
             .serial = started_,
             .staging = room_for_next(),
             .fenced = !transfer.reading && follows_read_of_same_bytes(transfer)};
  ++started_;
  if (transfer.key != nullptr) {
    if (!transfer.techniques.batching) request.configure = Request::Configure::unsent;
    if (!transfer.techniques.pooling && !mkeys_->replace_mkey(request))
      return break_with("our RDMA device could not create an mkey", true);
    return mkeys_->stage_trailer(request);
  }
  request.bytes = local_memory_ != nullptr && covers(*local_memory_, transfer.local, transfer.length)
                      ? piece_of(*local_memory_, transfer.local, transfer.length)
                      : piece_of(staging_.region(), request.staging, transfer.length);
  if (!transfer.reading && request.is_copied()) std::memcpy(request.staging, transfer.local, transfer.length);
}

const char* VerbsChannel::objection_to(const fabric::Transfer& transfer) const {
  if (started_ - finished_ == depth) return "too many transfers were started at once";
  if (transfer.length == 0 || transfer.length > secure::sealed_bytes) return "a transfer had a bad length";
  if (transfer.key == nullptr) return nullptr;
  if (!offloads(transfer.key->cipher())) return "a transfer had a key that the NIC cannot use";
  return mkeys_->objection_to(transfer);
}

// A responder may carry out a WRITE before it fetches an earlier READ's bytes. A fence costs a round trip,
// so only a WRITE that could be seen that way gets one.
bool VerbsChannel::follows_read_of_same_bytes(const fabric::Transfer& write) {
  for (u64 serial = finished_; serial != started_; ++serial) {
    const fabric::Transfer& earlier = request_at(serial).transfer;
    if (earlier.reading && overlap(earlier, write)) return true;
  }
  return false;
}

void VerbsChannel::flush() {
  if (fault_ != nullptr || posted_ == started_) return;
  if ((mkeys_ != nullptr ? post_offloading() : post_plain()) != 0)
    break_with("our RDMA library refused a request", true);
}

int VerbsChannel::post_plain() {
  const size_t count = started_ - posted_;
  for (size_t index = 0; index < count; ++index) {
    Request& request = request_at(posted_ + index);
    ibv_send_wr& work = chain_[index];
    work.wr_id = request.serial;
    work.next = index + 1 < count ? &chain_[index + 1] : nullptr;
    work.sg_list = &request.bytes;
    work.num_sge = 1;
    work.opcode = request.transfer.reading ? IBV_WR_RDMA_READ : IBV_WR_RDMA_WRITE;
    work.send_flags = flags_of(request);
    work.wr.rdma = {.remote_addr = request.transfer.remote.address, .rkey = request.transfer.remote.key};
  }
  posted_ = started_;  // even after an error, since the chain's first part may have left
  ibv_send_wr* refused = nullptr;
  return ibv_post_send(endpoint_->queue_pair.get(), chain_.data(), &refused);
}

// Transfers leave in order, so those behind one that awaits its configure wait too.
int VerbsChannel::post_offloading() {
  bool has_work = !request_at(posted_).awaits_configure();
  for (u64 serial = posted_; serial != started_ && !has_work; ++serial)
    has_work = request_at(serial).configure == Request::Configure::unsent;
  if (!has_work) return 0;

  ibv_qp_ex* builder = ibv_qp_to_qp_ex(endpoint_->queue_pair.get());
  ibv_wr_start(builder);
  u64 serial = posted_;
  for (; serial != started_ && !request_at(serial).awaits_configure(); ++serial) {
    const Request& request = request_at(serial);
    const fabric::Transfer& transfer = request.transfer;
    if (transfer.key != nullptr && request.configure == Request::Configure::with_transfer)
      add_configure(builder, request);
    const ibv_sge piece = transfer.key != nullptr ? mkeys_->page_of(request) : request.bytes;
    builder->wr_id = serial;
    builder->wr_flags = flags_of(request);
    (transfer.reading ? ibv_wr_rdma_read : ibv_wr_rdma_write)(builder, transfer.remote.key,
                                                              transfer.remote.address);
    ibv_wr_set_sge(builder, piece.lkey, piece.addr, piece.length);
  }
  for (u64 waiting = serial; waiting != started_; ++waiting) {
    Request& request = request_at(waiting);
    if (request.configure != Request::Configure::unsent) continue;
    add_configure(builder, request);
    request.configure = Request::Configure::sent;
  }
  const int error = ibv_wr_complete(builder);  // all or nothing
  if (error == 0) posted_ = serial;
  return error;
}

void VerbsChannel::add_configure(ibv_qp_ex* builder, const Request& request) {
  const fabric::Techniques& techniques = request.transfer.techniques;
  const bool signaled = !techniques.batching || !techniques.unsignaled;
  builder->wr_id = request.serial | of_configure;
  mkeys_->configure(builder, request, staging_.region(), signaled);
  if (signaled) ++configures_awaited_;
}

void VerbsChannel::note_configured(u64 serial) {
  --configures_awaited_;
  Request& request = request_at(serial);
  if (request.configure != Request::Configure::sent) return;
  request.configure = Request::Configure::done;
  flush();
}

std::optional<fabric::Channel::Done> VerbsChannel::poll() {
  // One call late, so that the bad page that did it is reported first.
  if (has_spoiled_mkey()) break_with("a bad page left one of our NIC's mkeys unusable");
  if (fault_ != nullptr) return std::nullopt;

  ibv_wc completion;
  const int found = finished_ == posted_ && configures_awaited_ == 0
                        ? 0
                        : ibv_poll_cq(endpoint_->queue_pair.completions(), 1, &completion);
  if (found == 0) {
    watch_connection();
  } else if (found < 0) {
    break_with("our RDMA device's completion queue failed");
  } else if (completion.status != IBV_WC_SUCCESS) {
    const char* distant = describe_distant(completion.status);
    break_with(distant != nullptr ? distant : "our RDMA device failed a request", distant == nullptr);
  } else if ((completion.wr_id & of_configure) != 0) {
    note_configured(completion.wr_id & ~of_configure);
  } else if (completion.wr_id != finished_) {
    break_with("our RDMA device completed a request out of turn");
  } else {
    return finish(request_at(finished_++));
  }
  return std::nullopt;
}

fabric::Channel::Done VerbsChannel::finish(const Request& request) {
  const fabric::Transfer& transfer = request.transfer;
  if (!transfer.reading) return {transfer.id};
  if (transfer.key != nullptr) return {transfer.id, mkeys_->read_intact_page(request)};
  if (request.is_copied()) std::memcpy(transfer.local, request.staging, transfer.length);
  return {transfer.id};
}

// A disconnect does not touch our queue pair, which would only run out of retries.
void VerbsChannel::watch_connection() {
  const u64 now = posix::monotonic_ns();
  if (endpoint_->connection == nullptr || now - watched_ns_ < watch_interval_ns) return;
  watched_ns_ = now;
  if (endpoint_->connection->has_ended()) break_with("the RDMA connection was closed");
}

void VerbsChannel::abandon() {
  break_with("the connection was abandoned");
  endpoint_->queue_pair.stop();
}

void VerbsChannel::break_with(const char* fault, bool refused_locally) {
  if (fault_ != nullptr) return;
  fault_ = fault;
  refused_locally_ = refused_locally;
}

}  // namespace farseal::verbs
