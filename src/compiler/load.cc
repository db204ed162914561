#include "compiler/load.h"

#include "base/fail.h"
#include "runtime/cuda/instance.h"

namespace shoal::compiler {

using namespace runtime;

std::unique_ptr<Instance> load(const Program& program, Communicator& world,
                               const Observer& observer) {
  if (world.size() != program.ranks) {
    bad_input("the program was compiled for {} ranks, but the job has {}", program.ranks,
              world.size());
  }
  std::unique_ptr<Instance> instance;
#if SHOAL_WITH_CUDA
  if (program.device == Device::kCuda) instance = runtime::cuda::load(program, world, observer);
#endif
  if (instance == nullptr) instance = load_on_cpu(program, world, observer);
  for (const Argument& parameter : program.parameters)
    instance->resize(parameter, parameter.type.dims);
  return instance;
}

}  // namespace shoal::compiler
