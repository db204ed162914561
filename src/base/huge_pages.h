#pragma once

#include <sys/mman.h>

#include <cstddef>
#include <cstdint>

namespace shoal {

inline constexpr size_t kHugePageBytes = 2 << 20;

/// For memory that is about to be filled: faulting in small pages takes several times as long as
/// that.
inline void prefer_huge_pages(void* memory, size_t bytes) {
  if (bytes < 2 * kHugePageBytes) return;
  const size_t lead = -reinterpret_cast<uintptr_t>(memory) % kHugePageBytes;
  madvise(static_cast<std::byte*>(memory) + lead, (bytes - lead) / kHugePageBytes * kHugePageBytes,
          MADV_HUGEPAGE);
}

}  // namespace shoal
