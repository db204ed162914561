#include "runtime/cpu/recycling.h"

#include <malloc.h>

#include <array>
#include <cstdlib>
#include <utility>

namespace shoal::runtime {
namespace {

constexpr size_t kLeastBytes = 16 << 10;
constexpr size_t kMostBytes = 8 << 20;

/// Static objects may free blocks after the thread's own have gone.
thread_local bool has_ended = false;

thread_local struct Spares {
  std::array<void*, 6> blocks{};
  ~Spares() {
    has_ended = true;
    for (void* block : blocks) std::free(block);
  }
} spares;

bool is_kept(size_t bytes) { return bytes >= kLeastBytes && bytes <= kMostBytes && !has_ended; }

}  // namespace

void* take_block(size_t bytes) {
  for (size_t i = 0; is_kept(bytes) && i < spares.blocks.size(); ++i) {
    const size_t size = malloc_usable_size(spares.blocks[i]);
    if (size >= bytes && size < bytes + kLeastBytes)
      return std::exchange(spares.blocks[i], nullptr);
  }
  return memalign(64, bytes);
}

void recycle_block(void* block) {
  if (is_kept(malloc_usable_size(block))) {
    for (size_t i = 0; i < spares.blocks.size() && block != nullptr; ++i)
      std::swap(block, spares.blocks[i]);  // The oldest drops off the end.
  }
  std::free(block);
}

}  // namespace shoal::runtime
