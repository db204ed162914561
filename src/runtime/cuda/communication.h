#pragma once

#include <deque>
#include <map>

#include "runtime/cuda/resources.h"

namespace shoal::runtime::cuda {

/// Loads a program's collectives and transfers, and holds their groups and streams.
class Communication {
 public:
  Communication(Resources& device, bool uses_nccl) : device_(device), uses_nccl_(uses_nccl) {}

  /// Also sets `backend` to the one that will run the call.
  Step load(const Thunk& thunk, const Buffers& buffers, std::optional<Backend>& backend);
  /// The host reads the counts, checks them, and enqueues a call that moves just those rows.
  Command load(const Thunk& thunk, const Exchange& exchange, std::optional<Backend>& backend);
  /// Waits for the streams of the transfers.
  void synchronize() const;

 private:
  /// A stream beside the program's.
  struct Side {
    CUstream stream = nullptr;
    CUevent event = nullptr;
  };

  const DeviceGroup* group_among(const std::vector<Dims>& groups);
  EnqueueOptions options_for(const Thunk& thunk);
  Side& side(Operation operation, int peer);
  /// A stream stays in a capture until that ends, so each depth of nested captures has its own.
  Side& overlap_side() { return side(Operation::kBarrier, device_.depth()); }
  Step load(const Collective& collective, const Buffers& buffers, EnqueueOptions options,
            std::optional<Backend>& backend);
  Step load(const RaggedAllToAll& exchange, const Buffers& buffers, EnqueueOptions options,
            std::optional<Backend>& backend);
  Step load(const StartTransfer& start, const Buffers& buffers, EnqueueOptions options,
            std::optional<Backend>& backend);

  Resources& device_;
  bool uses_nccl_;
  std::deque<std::string> origins_;
  std::map<Dims, DeviceGroup> groups_;
  std::map<std::pair<Operation, int>, Side> sides_;
  bool overlaps_ = false;  // Whether the collective that was loaded last only starts.
  std::map<void*, CUevent> transfer_ends_;  // By the ticket's buffer; null without a peer.
};

}  // namespace shoal::runtime::cuda
