#include "runtime/cpu/selection.h"

#include <algorithm>
#include <bit>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "runtime/cpu/selection.cc"
#include <hwy/foreach_target.h>  // Before highway.h.
#include <hwy/highway.h>

HWY_BEFORE_NAMESPACE();
namespace shoal::runtime::HWY_NAMESPACE {
namespace {

namespace hn = hwy::HWY_NAMESPACE;
constexpr hn::CappedTag<uint32_t, kLeastKeysToSelect> kKeys;
constexpr size_t kLanes = hn::MaxLanes(kKeys);

/// Deals the keys into columns. Of the columns' least keys, `kept` are no more than the result.
uint32_t bound_of(const uint32_t* keys, size_t length, size_t kept) {
  const size_t columns = std::bit_ceil(std::max(2 * kept, kLanes));
  HWY_ALIGN uint32_t least[2 * kMostSelected];
  for (size_t column = 0; column < columns; column += kLanes) {
    auto own = hn::LoadU(kKeys, keys + column);
    for (size_t at = column + columns; at + kLanes <= length; at += columns)
      own = hn::Min(own, hn::LoadU(kKeys, keys + at));
    hn::Store(own, kKeys, least + column);
  }
  auto bound = hn::Set(kKeys, UINT32_MAX);
  for (size_t column = 0; column < columns; column += kLanes) {
    const auto own = hn::Load(kKeys, least + column);
    auto no_greater = hn::Set(kKeys, columns);  // A true mask adds -1.
    for (size_t i = 0; i < columns; ++i)
      no_greater += hn::VecFromMask(kKeys, own < hn::Set(kKeys, least[i]));
    bound = hn::IfThenElse(no_greater < hn::Set(kKeys, kept), bound, hn::Min(bound, own));
  }
  return hn::GetLane(hn::MinOfLanes(kKeys, bound));
}

}  // namespace

size_t select_entries(const uint32_t* keys, size_t length, size_t kept, uint64_t* entries) {
  constexpr size_t kChunk = 64;
  const uint32_t bound = bound_of(keys, length, kept);
  size_t size = 0;
  const auto put = [&](size_t at) { entries[size] = uint64_t{keys[at]} << 32 | at; };
  const size_t whole = length - length % kLanes;
  for (size_t first = 0; first < whole; first += kChunk) {
    uint64_t hits = 0;
    for (size_t at = first; at < std::min(first + kChunk, whole); at += kLanes) {
      uint64_t bits = 0;
      hn::StoreMaskBits(kKeys, hn::Not(hn::Set(kKeys, bound) < hn::LoadU(kKeys, keys + at)),
                        reinterpret_cast<uint8_t*>(&bits));
      hits |= bits << (at - first);
    }
    for (; hits != 0; hits &= hits - 1, ++size) put(first + std::countr_zero(hits));
  }
  for (size_t at = whole; at < length; ++at) {
    put(at);
    size += keys[at] <= bound ? 1 : 0;
  }
  return size;
}

void sort_by_ranking(uint64_t* entries, size_t size) {
  constexpr hn::CappedTag<uint64_t, 8> kEntries;
  HWY_ALIGN uint64_t given[kMostRanked] = {}, ranks[kMostRanked];
  std::copy_n(entries, size, given);
  for (size_t first = 0; first < size; first += hn::MaxLanes(kEntries)) {
    const auto own = hn::Load(kEntries, given + first);
    auto smaller = hn::Zero(kEntries);
    for (size_t i = 0; i < size; ++i)
      smaller -= hn::VecFromMask(kEntries, hn::Set(kEntries, entries[i]) < own);
    hn::Store(smaller, kEntries, ranks + first);
  }
  for (size_t i = 0; i < size; ++i) entries[ranks[i]] = given[i];
}

}  // namespace shoal::runtime::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace shoal::runtime {

HWY_EXPORT(select_entries);
HWY_EXPORT(sort_by_ranking);

size_t select_entries(std::span<const uint32_t> keys, size_t kept, uint64_t* entries) {
  return HWY_DYNAMIC_DISPATCH(select_entries)(keys.data(), keys.size(), kept, entries);
}

void sort_by_ranking(std::span<uint64_t> entries) {
  HWY_DYNAMIC_DISPATCH(sort_by_ranking)(entries.data(), entries.size());
}

}  // namespace shoal::runtime
#endif
