// Copies that know where their data is and where it is going. The ranges must not overlap.
#pragma once

#include <cstddef>
#include <cstring>

namespace shoal::comm {

/// Writes whole cache lines without reading them first. Where another core has read those lines
/// from another cache, a vector loop would wait to own each, and be four times slower.
void copy_lines(std::byte* to, const std::byte* from, size_t bytes);

/// Writes around the caches. The stores are not ordered before later ones until end_streaming().
void copy_streaming(std::byte* to, const std::byte* from, size_t bytes);
void end_streaming();

/// Shorter copies are left to memcpy.
inline constexpr size_t kLeastLinesBytes = 2048;

inline void copy_bytes(std::byte* to, const std::byte* from, size_t bytes, bool streaming = false) {
  if (bytes < kLeastLinesBytes) {
    if (bytes > 0) std::memcpy(to, from, bytes);
  } else if (streaming) {
    copy_streaming(to, from, bytes);
    end_streaming();
  } else {
    copy_lines(to, from, bytes);
  }
}

}  // namespace shoal::comm
