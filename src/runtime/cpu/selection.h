// Vector code for finding the first few entries of a row. An entry holds a key above its position.
#pragma once

#include <cstdint>
#include <span>

namespace shoal::runtime {

inline constexpr size_t kMostSelected = 64;
inline constexpr size_t kLeastKeysToSelect = 16;

constexpr bool can_select(size_t length, size_t kept) {
  return length >= kLeastKeysToSelect && kept <= kMostSelected && 4 * kept <= length;
}

/// Writes entries among which are the first `kept`, and returns their number: seldom twice that.
size_t select_entries(std::span<const uint32_t> keys, size_t kept, uint64_t* entries);

inline constexpr size_t kMostRanked = 32;

/// Puts each where the count of smaller ones says, without a branch. They must all differ.
void sort_by_ranking(std::span<uint64_t> entries);

}  // namespace shoal::runtime
