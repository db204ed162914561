#pragma once

#include "runtime/command_buffer.h"

namespace shoal::runtime {

/// A program loaded on one rank, with its arena in the symmetric heap.
class Instance {
 public:
  virtual ~Instance() = default;

  /// Returns when the results are there.
  virtual void run() = 0;
  /// With host memory for each parameter and result of its program; see LoadedProgram::run.
  virtual void run_on(const Program& program, std::span<const void* const> parameters,
                      std::span<void* const> results);

  /// In the device's memory.
  virtual void* buffer(const Argument& argument) = 0;
  /// `fill` gets host memory.
  virtual void write(const Argument& argument, const std::function<void(void*)>& fill) {
    fill(buffer(argument));
  }
  /// Host memory, valid until the next call.
  virtual const void* read(const Argument& argument) { return buffer(argument); }

  /// The true sizes, which for a parameter start as its bounds.
  Dims sizes(const Argument& argument);
  /// Refuses sizes that the parameter's type does not allow.
  void resize(const Argument& parameter, const Dims& sizes);
};

std::unique_ptr<Instance> load_on_cpu(const Program& program, Communicator& world,
                                      const Observer& observer);

}  // namespace shoal::runtime
