#include "runtime/collectives.h"

#include <cstring>
#include <utility>

#include "base/fail.h"
#include "runtime/peers.h"

namespace shoal::runtime {
namespace {

/// The pair in which `rank` is the source (side 0) or the target (side 1), or null.
/// Apart from the messages of the program's caller, and from those of varying size.
constexpr int64_t kTransferTag = -2;

const Dims* pair_of(const std::vector<Dims>& pairs, int side, int rank) {
  const auto found =
      std::ranges::find_if(pairs, [&](const Dims& pair) { return pair[side] == rank; });
  return found == pairs.end() ? nullptr : &*found;
}

int peer_of(const std::vector<Dims>& pairs, int side, int rank) {
  const Dims* pair = pair_of(pairs, side, rank);
  return pair != nullptr ? static_cast<int>((*pair)[1 - side]) : kNoRank;
}

void combine_with_kernel(const void* a, const void* b, void* out, size_t count, void* kernel) {
  void* const buffers[] = {const_cast<void*>(a), const_cast<void*>(b), out};
  reinterpret_cast<Kernel>(kernel)(buffers, 0, static_cast<int64_t>(count));
}

class CollectiveCommand : CollectiveCall {
 public:
  CollectiveCommand(const Collective& spec, Rank& rank)
      : CollectiveCall(spec, rank.world.rank()),
        spec_(spec),
        peers_(*rank.peers),
        group_(spec.operation == Operation::kPermute
                   ? &rank.world
                   : peers_.group_among(spec.groups, spec.group_name)) {
    if (spec.reduction == Reduction::kCustom) {
      call.custom = {combine_with_kernel, reinterpret_cast<void*>(rank.kernels[spec.reducer])};
    }
    if (spec.epilogue) epilogue_ = rank.kernels[*spec.epilogue];
  }

  void operator()(void* const* buffers) {
    bind(buffers);
    for (size_t i = 0; gets_zeros && i < tensors.size(); ++i)
      std::memset(tensors[i].output, 0, bytes_of(spec_.results[i]));
    if (group_ == nullptr) return;
    if (epilogue_ != nullptr) {
      epilogue_buffers_ = buffers + 2;
      call.hook = {run_epilogue, this};
    }
    if (spec_.overlaps) {
      peers_.overlapped = group_->start(call);
    } else {
      group_->run(call);
    }
  }

 private:
  static void run_epilogue(void* context, size_t first, size_t count) {
    const auto& self = *static_cast<const CollectiveCommand*>(context);
    self.epilogue_(self.epilogue_buffers_, static_cast<int64_t>(first),
                   static_cast<int64_t>(first + count));
  }

  const Collective& spec_;
  Peers& peers_;
  const Group* group_;
  Kernel epilogue_ = nullptr;
  void* const* epilogue_buffers_ = nullptr;
};

}  // namespace

const Dims* members_among(const std::vector<Dims>& groups, int rank) {
  const auto found =
      std::ranges::find_if(groups, [&](const Dims& members) { return contains(members, rank); });
  return found == groups.end() ? nullptr : &*found;
}

CollectiveCall::CollectiveCall(const Collective& collective, int rank) {
  const Dims* members = members_among(collective.groups, rank);
  call.operation = collective.operation;
  call.reduction = collective.reduction;
  call.root = collective.root;
  gets_zeros = members == nullptr;
  if (call.operation == Operation::kPermute) {
    call.target = peer_of(collective.groups, 0, rank);
    call.source = peer_of(collective.groups, 1, rank);
    gets_zeros = call.source == kNoRank;
  }
  for (size_t i = 0; i < collective.operands.size(); ++i) {
    int64_t count =
        std::min(product(collective.operands[i].dims), product(collective.results[i].dims));
    if (call.operation == Operation::kAllToAll) count /= std::ssize((*collective.groups)[0]);
    tensors.push_back({nullptr, nullptr, static_cast<size_t>(count), collective.operands[i].type});
  }
  call.count = tensors[0].count;
  call.type = tensors[0].type;
}

void CollectiveCall::bind(void* const* buffers) {
  const size_t count = tensors.size();
  for (size_t i = 0; i < count; ++i) {
    tensors[i].input = buffers[i];
    tensors[i].output = buffers[count + i];
  }
  call.input = tensors[0].input;
  call.output = tensors[0].output;
  if (count > 1) call.tensors = tensors;
}

Call call_of(const RaggedAllToAll& exchange) {
  return {.operation = Operation::kRaggedAllToAll,
          .type = exchange.input.type,
          .send = {.limit = exchange.input.dims[0]},
          .recv = {.limit = exchange.output.dims[0]},
          .row = static_cast<size_t>(product(std::span(exchange.input.dims).subspan(1)))};
}

Call call_of(const StartTransfer& start, int rank) {
  Call call{.operation = start.sends ? Operation::kSend : Operation::kRecv,
            .count = static_cast<size_t>(product(start.array.dims)),
            .type = start.array.type};
  (start.sends ? call.target : call.source) = peer_of(start.pairs, start.sends ? 0 : 1, rank);
  return call;
}

Command load(const Collective& collective, Rank& rank) {
  return CollectiveCommand(collective, rank);
}

Command load(const FinishCollective& /*finish*/, Rank& rank) {
  return [&peers = *rank.peers](void* const*) { peers.overlapped.wait(); };
}

Command load(const RaggedAllToAll& exchange, Rank& rank) {
  return [&exchange, call = call_of(exchange),
          group = rank.peers->group_among(exchange.groups)](void* const* buffers) mutable {
    const auto list = [&](int i) {
      return std::span(static_cast<const int64_t*>(buffers[i]), exchange.entries);
    };
    call.input = buffers[0];
    call.output = buffers[6];
    call.send = {list(3), list(2), call.send.limit};
    call.recv = {list(5), list(4), call.recv.limit};
    group->run(call);
  };
}

Command load(const StartTransfer& start, Rank& rank) {
  const int side = start.sends ? 0 : 1;
  const Dims* pair = pair_of(start.pairs, side, rank.world.rank());
  Dims valid{0, pair != nullptr ? INT64_MAX : -1};
  if (pair != nullptr && !start.valid_executions.empty())
    valid = start.valid_executions[pair - (*start.pairs).data()];

  return [&spec = start, &rank, call = call_of(start, rank.world.rank()), valid, side,
          run = int64_t{-1}, execution = int64_t{0}](void* const* buffers) mutable {
    Peers& peers = *rank.peers;
    execution =
        std::exchange(run, peers.finished_runs()) == peers.finished_runs() ? execution + 1 : 0;
    int32_t& ticket = *static_cast<int32_t*>(buffers[1 - side]) = 0;
    if (execution < valid[0] || execution > valid[1]) return;
    Peers::Transfer& transfer = peers.transfer(ticket = peers.open_transfer());
    void* data = buffers[side];
    transfer.staged.resize(spec.staged ? bytes_of(spec.array) : 0);
    if (!transfer.staged.empty()) {
      if (spec.sends) std::memcpy(transfer.staged.data(), data, transfer.staged.size());
      data = transfer.staged.data();
    }
    call.tag = kTransferTag;
    call.input = spec.sends ? data : nullptr;
    call.output = spec.sends ? nullptr : data;
    transfer.request = rank.world.start(call);
  };
}

Command load(const EndTransfer& end, Rank& rank) {
  return [sends = end.sends, bytes = end.bytes, &peers = *rank.peers](void* const* buffers) {
    const int32_t ticket = *static_cast<const int32_t*>(buffers[0]);
    if (ticket == 0) {
      if (!sends) std::memset(buffers[1], 0, bytes);
      return;
    }
    const std::vector<std::byte>& staged = peers.transfer(ticket).staged;
    peers.close_transfer(ticket);
    if (sends || staged.empty()) return;
    if (std::ssize(staged) != bytes) bad_input("its context is that of another transfer");
    std::memcpy(buffers[1], staged.data(), bytes);
  };
}

}  // namespace shoal::runtime
