#include "comm/net/wire.h"

#include <cstring>
#include <forward_list>
#include <mutex>
#include <utility>

#include "comm/host/system.h"
#include "comm/net/sockets.h"
#include "comm/net/ucx.h"

namespace shoal::comm {

/// How long closing waits for UCX to finish, before and after it cuts the connections.
constexpr double kSettleS = 0.1;

struct Wire::Callbacks {
  static ucs_status_t arrived(void* self, const void* bytes, size_t header_bytes, void* data,
                              size_t length, const ucp_am_recv_param_t* param) {
    Wire& wire = *static_cast<Wire*>(self);
    Header header{};
    if (header_bytes != sizeof(header)) return UCS_OK;
    std::memcpy(&header, bytes, sizeof(header));
    if (header.source >= wire.peers_.size() || header.port > Port::kControl) return UCS_OK;
    const bool offer = (param->recv_attr & UCP_AM_RECV_ATTR_FLAG_RNDV) != 0;
    try {
      wire.arrive(header, {static_cast<std::byte*>(data), offer ? 0 : length},
                  offer ? data : nullptr);
    } catch (...) {
      if (!wire.thrown_) wire.thrown_ = std::current_exception();
      wire.abandon();
    }
    return offer ? UCS_INPROGRESS : UCS_OK;
  }

  static void sent(void* request, ucs_status_t status, void* context) {
    Flight& flight = *static_cast<Flight*>(context);
    ucx().ucp_request_free(request);
    flight.wire->land(flight, status);
  }

  static void fetched(void* request, ucs_status_t status, size_t /*bytes*/, void* context) {
    sent(request, status, context);
  }

  static void broke(void* self, ucp_ep_h endpoint, ucs_status_t status) {
    Wire& wire = *static_cast<Wire*>(self);
    for (const int peer : wire.contacts_) {
      if (wire.peers_[peer].endpoint == endpoint) wire.lose(peer, status);
    }
  }
};

Wire::Wire(int rank, int size)
    : rank_(rank), context_(open_ucx_context(size), ucx().ucp_cleanup), peers_(size) {
  const ucp_worker_params_t params{.field_mask = UCP_WORKER_PARAM_FIELD_THREAD_MODE,
                                   .thread_mode = UCS_THREAD_MODE_SERIALIZED};
  const std::vector<int> older = tcp_sockets();
  ucp_worker_h worker = nullptr;
  check_ucx(ucx().ucp_worker_create(context_.get(), &params, &worker), "open the network");
  worker_ = {worker, ucx().ucp_worker_destroy};

  const ucp_am_handler_param_t handler{
      .field_mask = UCP_AM_HANDLER_PARAM_FIELD_ID | UCP_AM_HANDLER_PARAM_FIELD_FLAGS |
                    UCP_AM_HANDLER_PARAM_FIELD_CB | UCP_AM_HANDLER_PARAM_FIELD_ARG,
      .flags = UCP_AM_FLAG_WHOLE_MSG,
      .cb = Callbacks::arrived,
      .arg = this};
  check_ucx(ucx().ucp_worker_set_am_recv_handler(worker, &handler), "listen to the network");
  ucp_address_t* address = nullptr;
  size_t bytes = 0;
  check_ucx(ucx().ucp_worker_get_address(worker, &address, &bytes), "find this rank's address");
  address_.assign(reinterpret_cast<const char*>(address), bytes);
  ucx().ucp_worker_release_address(worker, address);
  mark_listeners(address_, older);
}

Wire::~Wire() { close(); }

void Wire::set_addresses(std::vector<std::string> addresses) {
  for (size_t peer = 0; peer < peers_.size(); ++peer)
    peers_[peer].address = std::move(addresses[peer]);
}

void Wire::listen(Port port, std::function<void(const Packet&)> receiver) {
  receivers_[static_cast<size_t>(port)] = std::move(receiver);
}

void Wire::note_contact(int peer) {
  const Peer& known = peers_[peer];
  if (known.endpoint == nullptr && known.received == 0 && !known.lost) contacts_.push_back(peer);
}

ucp_ep* Wire::endpoint_of(int peer) {
  Peer& to = peers_[peer];
  if (to.endpoint == nullptr && !to.lost) {
    note_contact(peer);
    const ucp_ep_params_t params{
        .field_mask = UCP_EP_PARAM_FIELD_REMOTE_ADDRESS | UCP_EP_PARAM_FIELD_ERR_HANDLING_MODE |
                      UCP_EP_PARAM_FIELD_ERR_HANDLER,
        .address = reinterpret_cast<const ucp_address_t*>(to.address.data()),
        .err_mode = UCP_ERR_HANDLING_MODE_PEER,
        .err_handler = {Callbacks::broke, this}};
    const ucs_status_t status = ucx().ucp_ep_create(worker_.get(), &params, &to.endpoint);
    if (status != UCS_OK) {
      to.endpoint = nullptr;
      lose(peer, status);
    }
  }
  return to.lost ? nullptr : to.endpoint;
}

Wire::Flight& Wire::new_flight(int peer, void* token) {
  if (spare_.empty()) spare_.push_back(&flights_.emplace_back(Flight{this}));
  Flight& flight = *spare_.back();
  spare_.pop_back();
  flight.peer = peer;
  flight.token = token;
  return flight;
}

void Wire::send(int peer, Port port, const Words& words, std::span<const std::byte> payload,
                void* token, bool offer) {
  ucp_ep* endpoint = worker_ != nullptr ? endpoint_of(peer) : nullptr;
  if (endpoint == nullptr) return;
  Flight& flight = new_flight(peer, token);
  flight.header = {words, peers_[peer].sent++, static_cast<uint16_t>(rank_), port};
  if (token == nullptr) {
    flight.copy.assign(payload.begin(), payload.end());
    payload = flight.copy;
  }
  const ucp_request_param_t params{
      .op_attr_mask =
          UCP_OP_ATTR_FIELD_CALLBACK | UCP_OP_ATTR_FIELD_USER_DATA | UCP_OP_ATTR_FIELD_FLAGS,
      .flags = static_cast<uint32_t>(offer ? UCP_AM_SEND_FLAG_RNDV : UCP_AM_SEND_FLAG_EAGER),
      .cb = {.send = Callbacks::sent},
      .user_data = &flight};
  launched(flight, ucx().ucp_am_send_nbx(endpoint, 0, &flight.header, sizeof(Header),
                                         payload.data(), payload.size(), &params));
}

void Wire::fetch(int peer, void* offer, std::span<std::byte> destination, void* token) {
  if (worker_ == nullptr) return;
  endpoint_of(peer);  // Only closing it can cancel the transfer.
  Flight& flight = new_flight(peer, token);
  const ucp_request_param_t params{
      .op_attr_mask = UCP_OP_ATTR_FIELD_CALLBACK | UCP_OP_ATTR_FIELD_USER_DATA,
      .cb = {.recv_am = Callbacks::fetched},
      .user_data = &flight};
  launched(flight, ucx().ucp_am_recv_data_nbx(worker_.get(), offer, destination.data(),
                                              destination.size(), &params));
}

void Wire::launched(Flight& flight, void* request) {
  if (!UCS_PTR_IS_PTR(request)) land(flight, UCS_PTR_RAW_STATUS(request));
}

void Wire::land(Flight& flight, int status) {
  spare_.push_back(&flight);
  if (status != UCS_OK) return lose(flight.peer, status);
  if (flight.token != nullptr && !abandoned_) completion_(flight.token);
}

void Wire::lose(int peer, int status) {
  if (std::exchange(peers_[peer].lost, true)) return;
  losses_.emplace_back(peer, describe_ucx(static_cast<ucs_status_t>(status)));
}

/// UCX lets a short packet overtake a long one.
void Wire::arrive(const Header& header, std::span<const std::byte> payload, void* offer) {
  const auto due = [&] { return static_cast<uint32_t>(peers_[header.source].received); };
  if (header.sequence != due()) {
    early_[{header.source, header.sequence}] = {header, {payload.begin(), payload.end()}, offer};
    return;
  }
  deliver(header, payload, offer);
  while (const auto next = early_.extract({header.source, due()})) {
    deliver(next.mapped().header, next.mapped().payload, next.mapped().offer);
  }
}

void Wire::deliver(const Header& header, std::span<const std::byte> payload, void* offer) {
  note_contact(header.source);
  ++peers_[header.source].received;
  if (abandoned_ && header.port != Port::kControl) return;
  receivers_[static_cast<size_t>(header.port)]({header.source, header.words, payload, offer});
}

bool Wire::poll() {
  const bool moved = worker_ != nullptr && ucx().ucp_worker_progress(worker_.get()) != 0;
  if (thrown_) std::rethrow_exception(std::exchange(thrown_, nullptr));
  return moved;
}

bool Wire::settle(double seconds) {
  const ucp_request_param_t plain{};
  for (const double end = now_s() + seconds; now_s() < end;) {
    void* flush = ucx().ucp_worker_flush_nbx(worker_.get(), &plain);
    if (flush == nullptr && idle()) return true;
    do {
      if (ucx().ucp_worker_progress(worker_.get()) == 0) usleep(50);
    } while (UCS_PTR_IS_PTR(flush) && ucx().ucp_request_check_status(flush) == UCS_INPROGRESS &&
             now_s() < end);
    if (UCS_PTR_IS_PTR(flush)) ucx().ucp_request_free(flush);
  }
  return false;
}

void Wire::close() {
  if (worker_ == nullptr) return;
  abandoned_ = true;
  receivers_[static_cast<size_t>(Port::kControl)] = [](const Packet&) {};
  // UCX 1.13 aborts if a worker goes with a transfer open, or while it sets up a connection.
  if (idle() && settle(kSettleS)) return worker_.reset();
  const ucp_request_param_t force{.op_attr_mask = UCP_OP_ATTR_FIELD_FLAGS,
                                  .flags = UCP_EP_CLOSE_FLAG_FORCE};
  for (Peer& peer : peers_) {
    ucp_ep* endpoint = std::exchange(peer.endpoint, nullptr);
    void* request = endpoint != nullptr ? ucx().ucp_ep_close_nbx(endpoint, &force) : nullptr;
    if (UCS_PTR_IS_PTR(request)) ucx().ucp_request_free(request);
  }
  if (settle(kSettleS)) return worker_.reset();
  // It stays, closed and never polled again.
  static auto& stuck = *new std::forward_list<std::shared_ptr<void>>;
  static std::mutex mutex;
  const std::lock_guard lock(mutex);
  stuck.insert_after(stuck.before_begin(), {std::move(worker_), context_});
}

}  // namespace shoal::comm
