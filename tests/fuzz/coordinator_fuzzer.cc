// Sends any bytes to a coordinator of its own on loopback, as a stranger or as a guest that knows
// the secret, and checks that the job's own client is still served.
#include <arpa/inet.h>
#include <sodium.h>
#include <sys/socket.h>
#include <unistd.h>

#include <cstdlib>

#include "comm/bootstrap/coordinator.h"
#include "comm/host/system.h"

namespace {

using shoal::comm::Fd;

Fd open_socket() { return Fd(socket(AF_INET, SOCK_STREAM, 0)); }

sockaddr_in free_address() {
  sockaddr_in address{.sin_family = AF_INET, .sin_addr = {htonl(INADDR_LOOPBACK)}};
  socklen_t length = sizeof(address);
  const Fd probe = open_socket();
  auto* generic = reinterpret_cast<sockaddr*>(&address);
  if (bind(probe.get(), generic, length) != 0 || getsockname(probe.get(), generic, &length) != 0)
    std::abort();
  return address;
}

/// libFuzzer's alarm may interrupt it.
void receive_32_bytes(const Fd& guest, void* to) {
  const ssize_t bytes = TEMP_FAILURE_RETRY(recv(guest.get(), to, 32, MSG_WAITALL));
  if (shoal::comm::checked(bytes, "receive") != 32) std::abort();
}

void say_hello(const Fd& guest) {
  unsigned char text[16 + 64] = "shoal 1 guest 2 ";
  receive_32_bytes(guest, text + 16);
  unsigned char hello[64] = {};
  const unsigned char no_token[crypto_auth_hmacsha256_KEYBYTES] = {};
  crypto_auth_hmacsha256(hello + 32, text, sizeof(text), no_token);
  send(guest.get(), hello, sizeof(hello), MSG_NOSIGNAL);
  receive_32_bytes(guest, hello);
}

}  // namespace

// NOLINTNEXTLINE(readability-identifier-naming)
extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t bytes) {
  // The addresses of loopback take turns, or closed connections would use up all the ports.
  static sockaddr_in address = free_address();
  static uint32_t turn = 0;
  address.sin_addr.s_addr = htonl(INADDR_LOOPBACK + turn++ % 250);
  const shoal::Store store = shoal::comm::connect_to_coordinator(
      {std::string(inet_ntoa(address.sin_addr)) + ":" + std::to_string(ntohs(address.sin_port)), 2},
      0, {.timeout_s = 10});
  store.set("key", "value");
  const Fd guest = open_socket();
  shoal::comm::checked(
      TEMP_FAILURE_RETRY(
          connect(guest.get(), reinterpret_cast<const sockaddr*>(&address), sizeof(address))),
      "connect");
  if (bytes % 4 != 0) say_hello(guest);
  send(guest.get(), data, bytes, MSG_NOSIGNAL);
  shutdown(guest.get(), SHUT_WR);
  for (char answer[4096]; recv(guest.get(), answer, sizeof(answer), 0) > 0;) {
  }
  if (store.get("key") != "value") std::abort();
  return 0;
}
