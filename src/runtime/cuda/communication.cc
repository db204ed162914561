#include "runtime/cuda/communication.h"

#include "runtime/collectives.h"

namespace shoal::runtime::cuda {

const DeviceGroup* Communication::group_among(const std::vector<Dims>& groups) {
  const DeviceCommunicator& world = device_.comm;
  const Dims* members = members_among(groups, world.rank());
  if (members == nullptr) return nullptr;
  if (std::ranges::equal(*members, world.ranks())) return &world;
  if (!groups_.contains(*members))
    groups_.emplace(*members, world.group(std::vector<int>(members->begin(), members->end())));
  return &groups_.at(*members);
}

Communication::Side& Communication::side(Operation operation, int peer) {
  Side& found = sides_[{operation, peer}];
  if (found.stream == nullptr) found = {device_.make_stream(), device_.make_event()};
  return found;
}

EnqueueOptions Communication::options_for(const Thunk& thunk) {
  return {.backend = thunk.is_one_sided ? BackendChoice::kOneSided
                     : uses_nccl_       ? BackendChoice::kNccl
                                        : BackendChoice::kDefault,
          .origin = origins_.emplace_back(thunk.source + ": " + thunk.name)};
}

void Communication::synchronize() const {
  for (const auto& [key, beside] : sides_) {
    if (key.first != Operation::kBarrier) device_.comm.synchronize(beside.stream);
  }
}

Step Communication::load(const Collective& collective, const Buffers& buffers,
                         EnqueueOptions options, std::optional<Backend>& backend) {
  struct Bound : CollectiveCall {
    using CollectiveCall::CollectiveCall;
    std::vector<DeviceAddress> addresses;
    EnqueueOptions options;
  };
  const auto bound = std::make_shared<Bound>(collective, device_.comm.rank());
  std::vector<void*> pointers;
  for (const Buffer& buffer : buffers) {
    pointers.push_back(buffer.pointer());
    bound->addresses.push_back(buffer.address);
  }
  bound->bind(pointers.data());
  const size_t count = bound->tensors.size();
  const std::span<const DeviceAddress> addresses = bound->addresses;
  bound->options = options;
  if (!std::ranges::all_of(buffers, &Buffer::is_direct)) {
    bound->options.inputs = addresses.first(count);
    bound->options.outputs = addresses.last(count);
  }

  const DeviceGroup* group =
      collective.operation == Operation::kPermute ? &device_.comm : group_among(collective.groups);
  const Route route = group != nullptr ? group->route(options.backend) : Route();
  if (group != nullptr) backend = route.backend;
  // More threads than this keep their GPU busy anyway, and are short of hardware queues.
  constexpr int kMostOverlappingThreads = 4;
  overlaps_ = collective.overlaps && device_.comm.threads_per_gpu() <= kMostOverlappingThreads;
  if (overlaps_) overlap_side();
  return {[=, this, &collective, overlaps = overlaps_] {
            for (size_t i = 0; bound->gets_zeros && i < count; ++i)
              device_.copy({}, addresses[count + i], bytes_of(collective.results[i]));
            CUstream stream = overlaps ? overlap_side().stream : device_.stream();
            if (overlaps) Resources::order(device_.stream(), stream, overlap_side().event);
            if (group != nullptr) group->enqueue(bound->call, stream, bound->options);
          },
          route.capturable};
}

Step Communication::load(const RaggedAllToAll& exchange, const Buffers& buffers,
                         EnqueueOptions options, std::optional<Backend>& backend) {
  Call call = call_of(exchange);
  call.input = buffers[0].pointer();
  call.output = buffers[6].pointer();
  options.lists = {buffers[2].address, buffers[3].address, buffers[4].address, buffers[5].address,
                   static_cast<size_t>(exchange.entries)};
  const DeviceGroup* group = group_among(exchange.groups);
  const Route route = group->route(options.backend);
  backend = route.backend;
  return {[=, &device = device_]() mutable {
            options.inputs = {&buffers[0].address, 1};
            options.outputs = {&buffers[6].address, 1};
            group->enqueue(call, device.stream(), options);
          },
          route.capturable};
}

Command Communication::load(const Thunk& thunk, const Exchange& exchange,
                            std::optional<Backend>& backend) {
  const EnqueueOptions options = options_for(thunk);
  const DeviceGroup* group = group_among(exchange.groups);
  if (group != nullptr) backend = group->route(options.backend).backend;
  Resources& device = device_;
  const Command command = runtime::load(
      exchange,
      Courier::of(
          group, [=, &device](const Call& call) { group->enqueue(call, device.stream(), options); },
          [&device](void* memory, size_t bytes) {
            device.copy({}, DeviceAddress::of(memory), static_cast<int64_t>(bytes));
          }));
  return [=, &exchange, &device](void* const* buffers) {
    std::array<Dims, 5> numbers;
    int64_t rows = 0;
    void* mixed[] = {buffers[0], {}, {}, {}, {}, {}, buffers[6], &rows};
    for (size_t i = 0; i < numbers.size(); ++i) {
      numbers[i].resize(i == 0 ? 1 : exchange.list_lengths[i - 1]);
      mixed[1 + i] = numbers[i].data();
      device.transfer(buffers[1 + i], mixed[1 + i], numbers[i].size() * sizeof rows);
    }
    command(mixed);
    device.transfer(&rows, buffers[7], sizeof rows);
  };
}

/// Each peer and direction has a stream, so that only the end of a transfer waits. A graph would
/// have to hold both ends, so these are enqueued one by one.
Step Communication::load(const StartTransfer& start, const Buffers& buffers, EnqueueOptions options,
                         std::optional<Backend>& backend) {
  for (const Dims& pair : *start.pairs)
    device_.comm.connect(static_cast<int>(pair[0]), static_cast<int>(pair[1]));
  Call call = call_of(start, device_.comm.rank());
  const int peer = start.sends ? call.target : call.source;
  CUevent ended = transfer_ends_[buffers[start.sends ? 1 : 0].pointer()] =
      peer == kNoRank ? nullptr : device_.make_event();
  if (peer == kNoRank) return {[] {}, false};

  const Buffer data = buffers[start.sends ? 0 : 1];
  call.input = start.sends ? data.pointer() : nullptr;
  call.output = start.sends ? nullptr : data.pointer();
  backend = device_.comm.route(options.backend).backend;
  return {[=, &device = device_, &beside = side(call.operation, peer)]() mutable {
            Resources::order(device.stream(), beside.stream, beside.event);
            (call.operation == Operation::kSend ? options.inputs : options.outputs) = {
                &data.address, 1};
            device.comm.enqueue(call, beside.stream, options);
            SHOAL_CUDA(cuEventRecord, ended, beside.stream);
          },
          false};
}

Step Communication::load(const Thunk& thunk, const Buffers& buffers,
                         std::optional<Backend>& backend) {
  const EnqueueOptions options = options_for(thunk);
  Resources& device = device_;
  if (const auto* start = std::get_if<StartTransfer>(&thunk.action))
    return load(*start, buffers, options, backend);
  if (const auto* exchange = std::get_if<RaggedAllToAll>(&thunk.action))
    return load(*exchange, buffers, options, backend);
  if (const auto* collective = std::get_if<Collective>(&thunk.action))
    return load(*collective, buffers, options, backend);
  if (const auto* end = std::get_if<EndTransfer>(&thunk.action)) {
    // A send of varying size went from a copy on the host, and left the ticket of no transfer.
    if (end->sends && !transfer_ends_.contains(buffers[0].pointer())) return {[] {}, false};
    return {[=, &device, ended = transfer_ends_.at(buffers[0].pointer())] {
              if (ended != nullptr) return SHOAL_CUDA(cuStreamWaitEvent, device.stream(), ended, 0);
              if (!end->sends) device.copy({}, buffers[1].address, end->bytes);
            },
            false};
  }
  return {[this, overlaps = std::exchange(overlaps_, false)] {
    if (overlaps) Resources::order(overlap_side().stream, device_.stream(), overlap_side().event);
  }};
}

}  // namespace shoal::runtime::cuda
