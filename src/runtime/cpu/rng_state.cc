#include "runtime/cpu/rng_state.h"

#include <cstring>

namespace shoal::runtime {

Loader rng_state(uint64_t delta) {
  return [delta](Rank& rank) -> Command {
    return [delta, &counter = rank.random_counter](void* const* buffers) {
      std::memcpy(buffers[0], &counter, sizeof(counter));
      counter += delta;
    };
  };
}

}  // namespace shoal::runtime
