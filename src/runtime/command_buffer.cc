#include "runtime/command_buffer.h"

#include <cstring>

#include "base/fail.h"
#include "base/scalar.h"
#include "runtime/collectives.h"
#include "runtime/workers.h"

namespace shoal::runtime {
namespace {

using Bodies = std::vector<CommandBuffer>;

Command load(const Loader& loader, Rank& rank) { return loader(rank); }

Command load(const Copy& copy, Rank& rank) {
  return [copy, threads = rank.threads](void* const* buffers) {
    move_bytes(buffers[1], buffers[0], copy.bytes, threads);
  };
}

Command load(const RankId& id, Rank& rank) {
  return [own = id.of(rank.world.rank())](void* const* buffers) {
    *static_cast<uint32_t*>(buffers[0]) = own;
  };
}

Command load(const KernelCall& call, Rank& rank) {
  const Kernel kernel = rank.kernels[call.kernel];
  const int threads = std::min(call.threads, rank.threads);
  if (threads == 1) return [kernel](void* const* buffers) { kernel(buffers, 0, 1); };
  return [kernel, threads](void* const* buffers) {
    run_team(threads, [kernel, buffers](int share, int shares) { kernel(buffers, share, shares); });
  };
}

Command view_command(const View& view, std::byte** slots) {
  return [&view, slots](void* const* buffers) {
    auto* address = static_cast<std::byte*>(*buffers++);
    for (const auto [type, most, stride_bytes] : view.offsets) {
      const void* element = *buffers++;
      const int64_t offset = type == ElementType::kS32 ? *static_cast<const int32_t*>(element)
                                                       : load_integer(type, element);
      address += stride_bytes * (offset >= 0 ? std::min(offset, most) : is_signed(type) ? 0 : most);
    }
    slots[view.slot] = address;
  };
}

Command loop_command(const Loop& loop, const std::vector<Address>& buffers, Bodies bodies,
                     std::byte** slots) {
  return [&loop, &buffers, bodies = std::move(bodies), slots](void* const*) mutable {
    const auto goes_on = [&](int64_t trip) {
      if (loop.trips) return trip < *loop.trips;
      bodies[0].replay();
      return slots[buffers[0].slot][buffers[0].offset] != std::byte{0};
    };
    const auto swap = [&] {
      for (const Loop::Swap& pair : loop.swaps) std::swap(slots[pair.state], slots[pair.spare]);
    };
    int64_t trip = 0;
    for (; goes_on(trip); ++trip) {
      bodies[1].replay();
      swap();
    }
    if (trip % 2 == 0) return;
    swap();
    for (const auto [state, spare, bytes] : loop.swaps)
      std::memcpy(slots[state], slots[spare], bytes);
  };
}

Command branch_command(Branch branch, Bodies bodies) {
  return [branch, bodies = std::move(bodies)](void* const* buffers) mutable {
    bodies[branch.choose(load_integer(branch.index_type, buffers[0]), bodies.size())].replay();
  };
}

}  // namespace

Command host_command(const Thunk& thunk, Rank& rank) {
  return std::visit(
      [&](const auto& action) -> Command {
        if constexpr (requires { load(action, rank); }) return load(action, rank);
        internal_error("{} cannot run on the host", thunk.name);
      },
      thunk.action);
}

void rethrow_at(const Thunk& thunk, const Error& error) {
  if (!thunk.bodies.empty()) throw error;
  throw Error(error.kind(),
              fmt::format("{}: {}: {}{}", thunk.source, thunk.name, error.what(),
                          thunk.user_code.empty() ? "" : " (" + thunk.user_code + ")"));
}

CommandBuffer::CommandBuffer(const Thunks& thunks, Rank& rank, std::byte** slots,
                             const Observer& observer)
    : thunks_(&thunks), slots_(slots) {
  for (const Thunk& thunk : thunks) {
    const auto* loop = std::get_if<Loop>(&thunk.action);
    if (loop != nullptr && loop->inlined && !observer.wrap) {
      add_step(loop->inlined->buffers).kernel = rank.kernels[loop->inlined->kernel];
      continue;
    }
    Bodies bodies;
    for (const Thunks& body : thunk.bodies) bodies.emplace_back(body, rank, slots, observer);
    Step& step = add_step(thunk.buffers);
    if (const auto* view = std::get_if<View>(&thunk.action)) {
      step.command = view_command(*view, slots);
    } else if (loop != nullptr) {
      step.command = loop_command(*loop, thunk.buffers, std::move(bodies), slots);
    } else if (const auto* branch = std::get_if<Branch>(&thunk.action)) {
      step.command = branch_command(*branch, std::move(bodies));
    } else {
      try {
        step.command = host_command(thunk, rank);
      } catch (const std::exception&) {
        rethrow_at(thunk, current_error());
      }
    }
    const auto* call = std::get_if<KernelCall>(&thunk.action);
    if (call != nullptr && call->threads == 1 && !observer.wrap)
      step.kernel = rank.kernels[call->kernel];
    if (observer.wrap && thunk.bodies.empty())
      step.command = observer.wrap(thunk, std::move(step.command));
  }
}

CommandBuffer::Step& CommandBuffer::add_step(const std::vector<Address>& buffers) {
  addresses_.insert(addresses_.end(), buffers.begin(), buffers.end());
  buffers_.resize(std::max(buffers_.size(), buffers.size()));
  return steps_.emplace_back(Step{nullptr, static_cast<uint32_t>(buffers.size())});
}

void CommandBuffer::replay() {
  const Address* address = addresses_.data();
  void** buffers = buffers_.data();
  for (const Step& step : steps_) {
    for (uint32_t i = 0; i < step.buffer_count; ++i, ++address)
      buffers[i] = slots_[address->slot] + address->offset;
    try {
      step.kernel != nullptr ? step.kernel(buffers, 0, 1) : step.command(buffers);
    } catch (const std::exception&) {
      rethrow_at((*thunks_)[&step - steps_.data()], current_error());
    }
  }
}

}  // namespace shoal::runtime
