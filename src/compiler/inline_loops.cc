// Calling a kernel costs about 3 ns, and its values then pass through memory. The steps of a scan
// over scalars take far less than that.
#include "compiler/inline_loops.h"

#include <map>
#include <set>

#include "codegen/cpu/compound.h"
#include "codegen/element.h"

namespace shoal::compiler {
namespace {

using namespace runtime;
using codegen::Val;
using codegen::Vals;

constexpr double kLeastTrips = 64;      // Fewer do not repay the compiling.
constexpr double kMostMeanWork = 2048;  // About ten times a call's cost.
constexpr size_t kMostInstructions = 4096;
constexpr int64_t kMostLocalBytes = 256;

/// How often thunks name each slot.
using Uses = std::map<int32_t, int>;

void count_uses(const Thunk& thunk, Uses& uses) {
  for (const Address& address : thunk.buffers) ++uses[address.slot];
  if (const auto* loop = std::get_if<Loop>(&thunk.action)) {
    for (const Loop::Swap& swap : loop->swaps) ++uses[swap.state], ++uses[swap.spare];
  }
  for (const Thunks& body : thunk.bodies) {
    for (const Thunk& step : body) count_uses(step, uses);
  }
}

/// What a loop holds.
struct Survey {
  bool is_all_generated = true;
  double most_trips = 0, work = 0;
  size_t steps = 0, instructions = 0;
  std::map<KernelId, const hlo::Computation*> fusions;
  std::set<int32_t> written;
  std::map<int32_t, size_t> numbers;  ///< Of slots, so that loops which are alike share a kernel.
  std::string text;                   ///< All that the loop's code depends on.

  bool pays() const {
    return is_all_generated && most_trips >= kLeastTrips && work <= kMostMeanWork * steps &&
           instructions <= kMostInstructions;
  }

  void add(const Thunk& thunk, const KernelSet& kernels, double trips) {
    most_trips = std::max(most_trips, trips);
    std::visit(Overloaded{[&](const KernelCall& call) {
                            const hlo::Computation& fusion = *kernels.specs()[call.kernel].fusion;
                            fusions[call.kernel] = &fusion;
                            is_all_generated &= call.threads == 1;
                            instructions += fusion.instructions.size();
                            add_step(thunk, fusion.parameters.size(),
                                     codegen::cpu::work_of(fusion));
                            text += fmt::format("kernel {}", call.kernel);
                          },
                          [&](const Copy& copy) {
                            add_step(thunk, 1, static_cast<double>(copy.bytes));
                            text += fmt::format("copy {}", copy.bytes);
                          },
                          [&](const Loop& loop) {
                            trips *= loop.trips ? static_cast<double>(*loop.trips) : kLeastTrips;
                            text += fmt::format("loop {}", loop.trips.value_or(-1));
                            for (const auto [state, spare, bytes] : loop.swaps) {
                              written.insert(state);
                              work += static_cast<double>(bytes);
                              text += fmt::format(" {}={}:{}", number(state), number(spare), bytes);
                            }
                          },
                          [&](const Branch& branch) { text += name_of(branch.index_type); },
                          [&](const auto&) { is_all_generated = false; }},
               thunk.action);
    for (const auto [slot, offset] : thunk.buffers)
      text += fmt::format(" {}+{}", number(slot), offset);
    for (const Thunks& body : thunk.bodies) {
      text += '{';
      for (const Thunk& step : body) add(step, kernels, trips);
      text += '}';
    }
    text += ';';
  }

  size_t number(int32_t slot) { return numbers.try_emplace(slot, numbers.size()).first->second; }

  void add_step(const Thunk& thunk, size_t operands, double own_work) {
    ++steps;
    work += own_work;
    for (const Address& result : std::span(thunk.buffers).subspan(operands))
      written.insert(result.slot);
  }
};

/// One of the kernel's buffers.
struct Passed {
  int32_t slot;
  int64_t local_bytes;  ///< If not 0, the kernel works on a copy.
  bool is_result;
};

class LoopWriter {
 public:
  LoopWriter(codegen::cpu::Compound& kernel, const Survey& survey)
      : kernel_(kernel), function_(kernel.function), survey_(survey) {}

  void write(const Thunk& loop, const std::vector<Passed>& buffers) {
    for (int64_t i = 0; const auto [slot, bytes, is_result] : buffers) {
      const Val given = function_.buffer(i++);
      slots_[slot] = bytes > 0 ? function_.scratch(bytes) : given;
      if (bytes > 0) codegen::copy_bytes(given, slots_[slot], bytes);
    }
    write(loop);
    for (int64_t i = 0; const auto [slot, bytes, is_result] : buffers) {
      const Val given = function_.buffer(i++);
      if (bytes > 0 && is_result) codegen::copy_bytes(slots_[slot], given, bytes);
    }
  }

 private:
  static Val number(int64_t value) { return codegen::constant(codegen::kI64, value); }

  static Val scalar_at(ElementType type, Val buffer) {
    return cast(load(codegen::stored_type(type), buffer, number(0)), codegen::kI64);
  }

  void write(const Thunks& thunks) {
    for (const Thunk& thunk : thunks) write(thunk);
  }

  void write(const Thunk& thunk) {
    Vals buffers;
    for (const auto [slot, offset] : thunk.buffers)
      buffers.push_back(codegen::bytes_past(slots_.at(slot), offset));
    if (const auto* call = std::get_if<KernelCall>(&thunk.action)) {
      kernel_.run(*survey_.fusions.at(call->kernel), buffers);
    } else if (const auto* copy = std::get_if<Copy>(&thunk.action)) {
      codegen::copy_bytes(buffers[0], buffers[1], copy->bytes);
    } else if (const auto* loop = std::get_if<Loop>(&thunk.action)) {
      write_loop(*loop, thunk.bodies, buffers);
    } else {
      write_branch(std::get<Branch>(thunk.action), thunk.bodies, buffers[0]);
    }
  }

  void write_loop(const Loop& loop, const std::vector<Thunks>& bodies, const Vals& buffers) {
    const auto step = [&](const auto&...) {
      write(bodies[1]);
      for (const auto [state, spare, bytes] : loop.swaps)
        codegen::copy_bytes(slots_.at(spare), slots_.at(state), bytes);
      return Vals();
    };
    const auto goes_on = [&](const Vals&) {
      write(bodies[0]);
      return Vals{differs(scalar_at(ElementType::kPred, buffers[0]), 0)};
    };
    loop.trips ? function_.loop(number(0), number(*loop.trips), 1, {}, step)
               : function_.loop_while({}, goes_on, step);
  }

  void write_branch(Branch branch, const std::vector<Thunks>& bodies, Val buffer) {
    const Val index = reinterpret(scalar_at(branch.index_type, buffer), codegen::Type::kUnsigned);
    const Val chosen = branch.index_type == ElementType::kPred ? cast(equal(index, 0), index.type)
                                                               : min(index, std::ssize(bodies) - 1);
    for (size_t i = 0; i < bodies.size(); ++i)
      function_.when(equal(chosen, i), [&] { write(bodies[i]); });
  }

  codegen::cpu::Compound& kernel_;
  codegen::Function& function_;
  const Survey& survey_;
  std::map<int32_t, Val> slots_;
};

bool try_to_inline(Thunk& loop, Lowered& lowered, const Uses& all_uses) {
  Survey survey;
  survey.add(loop, lowered.kernels.host, 1);
  if (!survey.pays()) return false;
  Uses uses;
  count_uses(loop, uses);
  std::vector<Passed> buffers(uses.size());
  for (const auto& [slot, count] : uses) {
    const int64_t bytes = lowered.program.slots[slot].bytes;
    buffers[survey.number(slot)] = {slot, bytes <= kMostLocalBytes ? bytes : 0,
                                    survey.written.contains(slot) && count < all_uses.at(slot)};
  }
  for (const Passed& passed : buffers)
    survey.text += fmt::format(" {}:{}", passed.local_bytes, passed.is_result);

  const auto write = [=](codegen::cpu::Compound& kernel) {
    LoopWriter(kernel, survey).write(loop, buffers);
  };
  Loop::Inlined inlined{lowered.kernels.host.add(survey.text, {.write_parts = write})};
  for (const Passed& passed : buffers) inlined.buffers.push_back({passed.slot});
  loop.detail += fmt::format(" as kernel{}", inlined.kernel);
  std::get<Loop>(loop.action).inlined = std::move(inlined);
  return true;
}

void inline_outermost(Thunks& thunks, Lowered& lowered, const Uses& all_uses) {
  for (Thunk& thunk : thunks) {
    if (std::holds_alternative<Loop>(thunk.action) && try_to_inline(thunk, lowered, all_uses))
      continue;
    for (Thunks& body : thunk.bodies) inline_outermost(body, lowered, all_uses);
  }
}

}  // namespace

void inline_loops(Lowered& lowered) {
  Program& program = lowered.program;
  if (program.device != Device::kCpu) return;
  Uses uses;
  for (const Thunk& thunk : program.thunks) count_uses(thunk, uses);
  for (const Argument& argument : joined(program.parameters, program.results))
    ++uses[argument.slot], ++uses[argument.sizes_slot];
  inline_outermost(program.thunks, lowered, uses);
}

}  // namespace shoal::compiler
