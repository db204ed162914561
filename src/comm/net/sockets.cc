#include "comm/net/sockets.h"

#include <netinet/in.h>
#include <netinet/tcp.h>
#include <unistd.h>

#include <algorithm>
#include <filesystem>

namespace shoal::comm {
namespace {

/// -1 where the descriptor has no such option.
int option_of(int descriptor, int level, int name) {
  int value = -1;
  socklen_t bytes = sizeof(value);
  getsockopt(descriptor, level, name, &value, &bytes);
  return value;
}

}  // namespace

std::vector<int> tcp_sockets() {
  std::vector<int> found;
  std::error_code ignored;
  for (const auto& entry : std::filesystem::directory_iterator("/proc/self/fd", ignored)) {
    const int descriptor = std::stoi(entry.path().filename());
    if (option_of(descriptor, IPPROTO_TCP, TCP_KEEPCNT) >= 0) found.push_back(descriptor);
  }
  return found;
}

void mark_listeners(std::string_view address, const std::vector<int>& older) {
  const int mark = std::stoi(kMarkedProbeCount);
  for (const int socket : tcp_sockets()) {
    sockaddr_in6 own{};  // IPv4 has its port in the same place.
    socklen_t bytes = sizeof(own);
    getsockname(socket, reinterpret_cast<sockaddr*>(&own), &bytes);
    const std::string_view port(reinterpret_cast<const char*>(&own.sin6_port),
                                sizeof(own.sin6_port));
    if (std::ranges::count(older, socket) == 0 &&
        option_of(socket, SOL_SOCKET, SO_ACCEPTCONN) == 1 && address.find(port) != address.npos) {
      setsockopt(socket, IPPROTO_TCP, TCP_KEEPCNT, &mark, sizeof(mark));
    }
  }
}

void close_marked_sockets() {
  for (const int socket : tcp_sockets()) {
    if (option_of(socket, IPPROTO_TCP, TCP_KEEPCNT) == std::stoi(kMarkedProbeCount)) close(socket);
  }
}

}  // namespace shoal::comm
