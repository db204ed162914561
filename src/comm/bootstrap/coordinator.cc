// A connection opens with a proof, in both directions, that each end has the job's secret:
//
//   host: 32 random bytes.  guest: Hello.  host: its own proof, or it hangs up.
//
// Then the guest sends a Request with a key and a value, and the host answers with the size of the
// key's value, or -1, and that value. Integers are little-endian.
#include "comm/bootstrap/coordinator.h"

#include <sodium.h>

#include <asio/connect.hpp>
#include <asio/io_context.hpp>
#include <asio/ip/tcp.hpp>
#include <asio/read.hpp>
#include <asio/steady_timer.hpp>
#include <asio/write.hpp>
#include <list>
#include <map>
#include <thread>

#include "base/fail.h"
#include "base/parse_number.h"
#include "comm/host/patience.h"

namespace shoal::comm {
namespace {

using asio::ip::tcp;
using Bytes32 = std::array<unsigned char, 32>;
using Then = std::function<void(std::error_code, size_t)>;

constexpr size_t kMaxKeyBytes = 256;
constexpr size_t kMaxValueBytes = 64 * kMiB;
constexpr size_t kMaxStoredBytes = 256 * kMiB;
/// Beyond one for each rank. The oldest makes room.
constexpr size_t kMaxStrangers = 64;
constexpr auto kHelloTime = std::chrono::seconds(10);

struct Hello {
  Bytes32 nonce;
  Bytes32 proof;
};

struct Request {
  uint32_t key_bytes;
  int32_t value_bytes;  ///< -1 only reads.
};

Bytes32 random_bytes() {
  Bytes32 bytes;
  randombytes_buf(bytes.data(), bytes.size());
  return bytes;
}

Bytes32 prove(const CoordinatorTerms& terms, std::string_view role, const Bytes32& host,
              const Bytes32& guest) {
  std::string text = fmt::format("shoal 1 {} {} {}", role, terms.size, terms.job);
  text.append(host.begin(), host.end()).append(guest.begin(), guest.end());
  const auto bytes = [](const std::string& of) {
    return reinterpret_cast<const unsigned char*>(of.data());
  };
  crypto_auth_hmacsha256_state state;
  crypto_auth_hmacsha256_init(&state, bytes(terms.token), terms.token.size());
  crypto_auth_hmacsha256_update(&state, bytes(text), text.size());
  Bytes32 proof;
  crypto_auth_hmacsha256_final(&state, proof.data());
  return proof;
}

bool same(const Bytes32& a, const Bytes32& b) { return crypto_verify_32(a.data(), b.data()) == 0; }

/// Nothing if the name is not known, which may change while a cluster starts.
std::vector<tcp::endpoint> resolve(const CoordinatorTerms& terms, std::error_code& error) {
  std::string_view host = terms.address;
  uint16_t port = kDefaultCoordinatorPort;
  const size_t colon = host.rfind(':');
  if (colon != host.npos && (host.find(':') == colon || host[colon - 1] == ']')) {
    if (!parse_number(host.substr(colon + 1), port) || port == 0 || colon == 0) {
      bad_input("the coordinator's address is \"{}\", not HOST:PORT", terms.address);
    }
    host = host.substr(0, colon);
  }
  if (host.starts_with('[') && host.ends_with(']')) host = host.substr(1, host.size() - 2);
  asio::io_context context;
  const auto found = tcp::resolver(context).resolve(host, std::to_string(port),
                                                    tcp::resolver::numeric_service, error);
  std::vector<tcp::endpoint> endpoints(found.begin(), found.end());
  const auto is_exposed = [](const tcp::endpoint& endpoint) {
    return !endpoint.address().is_loopback();
  };
  if (terms.token.empty() && std::ranges::any_of(endpoints, is_exposed)) {
    bad_input(
        "the coordinator at {} is not on loopback, so the job needs a secret: give every rank the "
        "same SHOAL_TOKEN, such as one from `openssl rand -hex 32`",
        terms.address);
  }
  return endpoints;
}

class Host {
 public:
  explicit Host(CoordinatorTerms terms) try
      : terms_(std::move(terms)), acceptor_(context_, where(terms_)) {
    accept();
    thread_ = std::thread([this] { context_.run(); });
  } catch (const std::system_error& error) {
    bad_input("rank 0 cannot host the coordinator: {}", error.what());
  }
  ~Host() {
    context_.stop();
    thread_.join();
  }

 private:
  struct Guest {
    tcp::socket socket;
    asio::steady_timer timer{socket.get_executor(), kHelloTime};
    Bytes32 nonce = random_bytes();
    Hello hello{};
    Request request{};
    std::string body;
    int32_t answer_bytes = 0;
  };
  using Visit = std::shared_ptr<Guest>;

  static tcp::endpoint where(const CoordinatorTerms& terms) {
    std::error_code error;
    const std::vector endpoints = resolve(terms, error);
    if (endpoints.empty()) throw std::system_error(error, terms.address);
    return endpoints[0];
  }

  /// A guest whose step fails is dropped.
  Then then(const Visit& guest, void (Host::*next)(const Visit&)) {
    return
        [=, this](std::error_code error, size_t) { error ? dismiss(guest) : (this->*next)(guest); };
  }
  void dismiss(const Visit& guest) {
    std::error_code ignored;
    std::ignore = guest->socket.close(ignored);
    guest->timer.cancel();
    strangers_.remove(guest);
  }

  void accept() {
    acceptor_.async_accept([this](std::error_code error, tcp::socket socket) {
      if (!strangers_.empty() && (error || strangers_.size() >= kMaxStrangers + terms_.size))
        dismiss(Visit(strangers_.front()));
      if (error) usleep(1000);  // No descriptor is free.
      if (!error) greet(strangers_.emplace_back(new Guest{std::move(socket)}));
      accept();
    });
  }

  void greet(const Visit& guest) {
    guest->timer.async_wait([=, this](std::error_code cancelled) {
      if (!cancelled) dismiss(guest);
    });
    asio::async_write(guest->socket, asio::buffer(guest->nonce), then(guest, &Host::await_hello));
  }
  void await_hello(const Visit& guest) { read(guest, &guest->hello, sizeof(Hello), &Host::admit); }
  void admit(const Visit& guest) {
    Hello& hello = guest->hello;
    if (!same(hello.proof, prove(terms_, "guest", guest->nonce, hello.nonce)))
      return dismiss(guest);
    guest->timer.cancel();
    strangers_.remove(guest);
    hello.proof = prove(terms_, "host", guest->nonce, hello.nonce);
    asio::async_write(guest->socket, asio::buffer(hello.proof), then(guest, &Host::await_request));
  }

  void await_request(const Visit& guest) {
    read(guest, &guest->request, sizeof(Request), &Host::await_body);
  }
  void await_body(const Visit& guest) {
    const size_t value_bytes = std::max(guest->request.value_bytes, 0);
    stored_bytes_ += guest->request.value_bytes >= 0 ? value_bytes + kMaxKeyBytes : 0;
    if (guest->request.key_bytes > kMaxKeyBytes || value_bytes > kMaxValueBytes ||
        stored_bytes_ > kMaxStoredBytes) {
      stored_bytes_ -= guest->request.value_bytes >= 0 ? value_bytes + kMaxKeyBytes : 0;
      return dismiss(guest);
    }
    guest->body.resize(guest->request.key_bytes + value_bytes);
    read(guest, guest->body.data(), guest->body.size(), &Host::answer);
  }
  /// A key keeps its first value.
  void answer(const Visit& guest) {
    const std::string key = guest->body.substr(0, guest->request.key_bytes);
    if (guest->request.value_bytes >= 0) values_.emplace(key, guest->body.substr(key.size()));
    const auto found = values_.find(key);
    const std::string_view value = found != values_.end() ? found->second : std::string_view();
    guest->answer_bytes = found != values_.end() ? static_cast<int32_t>(value.size()) : -1;
    const std::array parts = {asio::const_buffer(&guest->answer_bytes, sizeof(int32_t)),
                              asio::const_buffer(value.data(), value.size())};
    asio::async_write(guest->socket, parts, then(guest, &Host::await_request));
  }

  void read(const Visit& guest, void* to, size_t bytes, void (Host::*next)(const Visit&)) {
    asio::async_read(guest->socket, asio::buffer(to, bytes), then(guest, next));
  }

  const CoordinatorTerms terms_;
  asio::io_context context_;
  tcp::acceptor acceptor_;
  std::list<Visit> strangers_;
  std::map<std::string, std::string> values_;
  size_t stored_bytes_ = 0;
  std::thread thread_;
};

class Client {
 public:
  Client(const CoordinatorTerms& terms, int rank, const Options& options)
      : address_(terms.address),
        rank_(rank),
        options_(options),
        host_(rank == 0 ? std::make_unique<Host>(terms) : nullptr) {
    const Patience patience(options);
    for (std::error_code error = connect(terms, patience); error;
         error = connect(terms, patience)) {
      if (!patience.wait()) {
        fail(fmt::format("timed out: rank 0 has not arrived after {:g} s ({})",
                         patience.timeout_s(), error.message()));
      }
    }
    Bytes32 nonce{}, proof{};
    read(&nonce, sizeof(nonce));
    Hello hello{random_bytes()};
    hello.proof = prove(terms, "guest", nonce, hello.nonce);
    write(&hello, sizeof(hello));
    read(&proof, sizeof(proof));
    if (!same(proof, prove(terms, "host", nonce, hello.nonce))) fail(trouble_);
    trouble_ = "it has gone: rank 0 has failed";
  }

  std::optional<std::string> request(const std::string& key, const std::string* value) {
    const Request request{static_cast<uint32_t>(key.size()),
                          value != nullptr ? static_cast<int32_t>(value->size()) : -1};
    std::string bytes(reinterpret_cast<const char*>(&request), sizeof(request));
    bytes.append(key).append(value != nullptr ? *value : "");
    write(bytes.data(), bytes.size());
    int32_t size = 0;
    read(&size, sizeof(size));
    if (size < 0) return std::nullopt;
    if (size > kMaxValueBytes) fail("its answer is too long");
    bytes.resize(size);
    read(bytes.data(), size);
    if (value != nullptr && bytes != *value) fail("another process has joined with the same rank");
    return bytes;
  }

 private:
  [[noreturn]] void fail(std::string_view why) const {
    peer_failed("rank {} cannot use the coordinator at {}: {}", rank_, address_, why);
  }

  /// Runs the operation that `start` begins, for as long as `patience` lasts.
  std::error_code complete(const Patience& patience,
                           const std::function<void(const Then&)>& start) {
    std::error_code result;
    start([&](std::error_code error, size_t) { result = error; });
    context_.restart();
    while (context_.run_for(std::chrono::milliseconds(50)), !context_.stopped()) {
      if (patience.wait()) continue;
      socket_.close();
      context_.run();
      return std::make_error_code(std::errc::timed_out);
    }
    return result;
  }

  std::error_code connect(const CoordinatorTerms& terms, const Patience& patience) {
    std::error_code error;
    const std::vector endpoints = resolve(terms, error);
    if (error) return error;
    error = complete(patience, [&](const Then& then) {
      asio::async_connect(socket_, endpoints,
                          [=](std::error_code result, const tcp::endpoint&) { then(result, 0); });
    });
    // With nobody listening, a socket can get the very port that it dials, and reach itself.
    if (!error && socket_.local_endpoint() == socket_.remote_endpoint(error)) {
      socket_.set_option(asio::socket_base::linger(true, 0));
      socket_.close();
      return std::make_error_code(std::errc::connection_refused);
    }
    return error;
  }

  void transfer(const std::function<void(const Then&)>& start) {
    const std::error_code error = complete(Patience(options_), start);
    if (error) fail(error == std::errc::timed_out ? "timed out: it does not answer" : trouble_);
  }
  void read(void* to, size_t bytes) {
    transfer([&](const Then& then) { asio::async_read(socket_, asio::buffer(to, bytes), then); });
  }
  void write(const void* from, size_t bytes) {
    transfer(
        [&](const Then& then) { asio::async_write(socket_, asio::buffer(from, bytes), then); });
  }

  const std::string address_;
  const int rank_;
  const Options options_;
  std::unique_ptr<Host> host_;
  asio::io_context context_;
  tcp::socket socket_{context_};
  const char* trouble_ =
      "it belongs to another job: its SHOAL_TOKEN, its number of ranks or its rank table differs";
};

}  // namespace

Store connect_to_coordinator(const CoordinatorTerms& terms, int rank, const Options& options) {
  if (sodium_init() < 0) internal_error("libsodium does not start");
  const auto client = std::make_shared<Client>(terms, rank, options);
  return {
      [client](const std::string& key, const std::string& value) { client->request(key, &value); },
      [client](const std::string& key) { return client->request(key, nullptr); }};
}

}  // namespace shoal::comm
