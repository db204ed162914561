#pragma once

#include "runtime/program.h"

namespace shoal::runtime {

/// Times or checks each thunk but loops and branches.
struct Observer {
  std::function<Command(const Thunk&, Command)> wrap;
  bool reads_results = false;  ///< A GPU then copies them to the host for it.
};

/// The command of a thunk, on host memory, that neither has bodies nor sets a slot.
Command host_command(const Thunk& thunk, Rank& rank);

/// Puts the thunk's name and source before the message, unless its bodies did.
[[noreturn]] void rethrow_at(const Thunk& thunk, const Error& error);

/// Thunks loaded for one rank. Replaying them looks nothing up and allocates nothing.
class CommandBuffer {
 public:
  /// `thunks`, `rank` and `slots` must outlive it.
  CommandBuffer(const Thunks& thunks, Rank& rank, std::byte** slots, const Observer& observer);

  void replay();

 private:
  struct Step {
    Kernel kernel = nullptr;  ///< Called directly, or else `command`.
    uint32_t buffer_count = 0;
    Command command;
  };

  Step& add_step(const std::vector<Address>& buffers);

  const Thunks* thunks_;
  std::byte** slots_;
  std::vector<Step> steps_;
  std::vector<Address> addresses_;  // Of all steps in turn.
  std::vector<void*> buffers_;
};

}  // namespace shoal::runtime
