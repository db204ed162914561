// For a library that allocates its scratch on each call. malloc would hand such blocks back to the
// kernel, and faulting them in again takes as long as an FFT of them.
#pragma once

#include <cstddef>

namespace shoal::runtime {

/// Aligned for any vector; null on failure.
void* take_block(size_t bytes);
/// The calling thread keeps its last few, unless they are huge.
void recycle_block(void* block);

}  // namespace shoal::runtime
