#include "runtime/instance.h"

#include <algorithm>

#include <fmt/format.h>

#include "base/fail.h"
#include "runtime/peers.h"
#include "runtime/workers.h"

namespace shoal::runtime {
namespace {

std::vector<std::byte*> point_slots(const Program& program, void* arena) {
  std::vector<std::byte*> slots;
  slots.reserve(program.slots.size());
  for (const Slot& slot : program.slots) {
    const bool is_constant = slot.constant != nullptr && !slot.constant->empty();
    slots.push_back(is_constant ? const_cast<std::byte*>(slot.constant->data())
                                : static_cast<std::byte*>(arena) + slot.offset);
  }
  return slots;
}

void copy(const void* from, void* to, const Argument& argument) {
  std::copy_n(static_cast<const std::byte*>(from), bytes_of(argument.type),
              static_cast<std::byte*>(to));
}

class CpuInstance : public Instance {
 public:
  CpuInstance(const Program& program, Communicator& world, const Observer& observer)
      : arena_(world.allocate(std::max<int64_t>(program.arena_bytes, 1)),
               [&world](void* memory) { world.free(memory); }),
        slots_(point_slots(program, arena_.get())),
        peers_(world),
        rank_{world, world.cores(), program.kernels, &peers_},
        commands_(program.thunks, rank_, slots_.data(), observer) {}

  void run() override {
    commands_.replay();
    peers_.finish_run();
  }

  void run_on(const Program& program, std::span<const void* const> parameters,
              std::span<void* const> results) override {
    if (!program.caller_buffers) return Instance::run_on(program, parameters, results);
    for (size_t i = 0; i < results.size(); ++i) slots_[program.results[i].slot] = nullptr;
    for (size_t i = 0; i < parameters.size(); ++i)
      slots_[program.parameters[i].slot] =
          static_cast<std::byte*>(const_cast<void*>(parameters[i]));
    for (size_t i = 0; i < results.size(); ++i) {
      const Argument& result = program.results[i];
      const void* aliased = std::exchange(slots_[result.slot], static_cast<std::byte*>(results[i]));
      if (aliased != nullptr && aliased != results[i])
        move_bytes(results[i], aliased, bytes_of(result.type), rank_.threads);
    }
    run();
  }

  void* buffer(const Argument& argument) override { return slots_[argument.slot]; }

 private:
  std::shared_ptr<void> arena_;
  std::vector<std::byte*> slots_;
  Peers peers_;
  Rank rank_;
  CommandBuffer commands_;
};

}  // namespace

Dims Instance::sizes(const Argument& argument) {
  if (argument.type.bounded == 0) return argument.type.dims;
  const auto* first = static_cast<const int64_t*>(read(argument.sizes()));
  return {first, first + argument.type.dims.size()};
}

void Instance::resize(const Argument& parameter, const Dims& sizes) {
  if (!fits(sizes, parameter.type)) {
    bad_input("the parameter %{} is {}, and cannot have the sizes [{}]", parameter.name,
              to_string(parameter.type), fmt::format("{}", fmt::join(sizes, ",")));
  }
  if (parameter.type.bounded == 0) return;
  write(parameter.sizes(), [&](void* to) { std::ranges::copy(sizes, static_cast<int64_t*>(to)); });
}

void Instance::run_on(const Program& program, std::span<const void* const> parameters,
                      std::span<void* const> results) {
  for (size_t i = 0; i < parameters.size(); ++i) {
    const Argument& parameter = program.parameters[i];
    write(parameter, [&](void* to) { copy(parameters[i], to, parameter); });
  }
  run();
  for (size_t i = 0; i < results.size(); ++i)
    copy(read(program.results[i]), results[i], program.results[i]);
}

std::unique_ptr<Instance> load_on_cpu(const Program& program, Communicator& world,
                                      const Observer& observer) {
  return std::make_unique<CpuInstance>(program, world, observer);
}

}  // namespace shoal::runtime
