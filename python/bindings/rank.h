// What Python's handles on a job hold. Both extension modules use these types.
#pragma once

#include <nanobind/nanobind.h>
#include <unistd.h>

#include "shoal/comm.h"
#include "without_gil.h"

namespace shoal::python {

/// Shared by a rank's groups, requests, arrays and programs.
struct Rank {
  std::shared_ptr<Communicator> world;
  int requests = 0;  ///< That have not ended.
  /// Requests that an exception has dropped, each with its arrays. A call tells whether it has
  /// ended.
  std::vector<std::function<bool()>> abandoned;

  void forget_ended() {
    auto kept = std::exchange(abandoned, {});  // Dropping an array may run any code.
    requests -=
        static_cast<int>(std::erase_if(kept, [](const auto& has_ended) { return has_ended(); }));
    abandoned.insert(abandoned.end(), kept.begin(), kept.end());
  }
};

struct GroupHandle {
  std::shared_ptr<Rank> rank;
  Group group;
};

struct WorldHandle : GroupHandle {};

/// Runs Python's signal handlers. If one raises, its exception stays set, and takes the place of
/// the Error that the wait then throws.
inline bool check_signals() {
  if (gettid() != getpid()) return false;
  const nanobind::gil_scoped_acquire gil;
  return PyErr_Occurred() != nullptr || PyErr_CheckSignals() != 0;
}

inline Options python_options(std::optional<double> timeout_s) {
  return {.timeout_s = timeout_s, .interrupted = check_signals};
}

}  // namespace shoal::python
