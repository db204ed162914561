// A forked child's copies of UCX's sockets would hide its parent's death from the other hosts, so
// the child closes them. UCX does not tell which they are, and so they bear a mark: an unusual
// number of keep-alive probes.
#pragma once

#include <string_view>
#include <vector>

namespace shoal::comm {

/// UCX sets it on the connections that it makes.
inline constexpr char kMarkedProbeCount[] = "13";

/// This process's.
std::vector<int> tcp_sockets();

/// Marks each socket that is not among `older` and listens on a port that `address` holds. The
/// connections that it accepts inherit that.
void mark_listeners(std::string_view address, const std::vector<int>& older);

void close_marked_sockets();

}  // namespace shoal::comm
