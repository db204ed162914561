#include "runtime/cpu/sort.h"

#include <hwy/contrib/sort/vqsort.h>

#include <bit>
#include <cstring>

#include "runtime/cpu/selection.h"
#include "runtime/workers.h"

namespace shoal::runtime {
namespace {

/// Each sort orders a row's entries, which hold an element's position in their low bits, and then
/// gathers the arrays by them.
using Entry = uint64_t;
using Entries = std::span<Entry>;

/// The arrays as [outer, length, stride], and a row as one of the outer x stride lines.
struct Rows {
  explicit Rows(const SortSpec& spec)
      : length(spec.dims[spec.dimension]),
        stride(product(std::span(spec.dims).subspan(spec.dimension + 1))),
        count(length > 0 ? product(spec.dims) / length : 0) {}

  /// In elements, in an array whose rows hold `row_length`.
  int64_t start(int64_t row, int64_t row_length) const {
    return row / stride * row_length * stride + row % stride;
  }

  int64_t length, stride, count;
};

template <size_t kBytes>
void gather(Entries order, Entry mask, int64_t stride, const std::byte* from, std::byte* to) {
  for (const Entry entry : order) {
    std::memcpy(to, from + (entry & mask) * stride * kBytes, kBytes);
    to += stride * kBytes;
  }
}

/// `arrays` are the operands and then the results.
void gather_row(const SortSpec& spec, const Rows& rows, int64_t row, Entries order, Entry mask,
                void* const* arrays) {
  constexpr std::array kByLogSize{gather<1>, gather<2>, gather<4>, gather<8>, gather<16>};
  const int64_t from = rows.start(row, rows.length);
  const int64_t to = rows.start(row, std::ssize(order));
  for (size_t i = 0; i < spec.types.size(); ++i) {
    const size_t size = bytes_of(spec.types[i]);
    kByLogSize[std::countr_zero(size)](
        order, mask, rows.stride, static_cast<const std::byte*>(arrays[i]) + from * size,
        static_cast<std::byte*>(arrays[spec.types.size() + i]) + to * size);
  }
}

/// Bottom-up, and bounded by counts alone: std::stable_sort trusts its comparator with its bounds.
template <typename Less>
Entries merge_sort(Entries from, Entries to, const Less& less) {
  const size_t size = from.size();
  for (size_t width = 1; width < size; width *= 2, std::swap(from, to)) {
    for (size_t begin = 0; begin < size; begin += 2 * width) {
      const auto at = [&](size_t offset) { return from.begin() + std::min(begin + offset, size); };
      std::merge(at(0), at(width), at(width), at(2 * width), to.begin() + begin, less);
    }
  }
  return from;
}

/// Orders one row by its keys. An entry holds a key above its position, so that a plain sort of
/// integers is stable; only runs of equal keys ever look at the next key.
class KeySorter {
 public:
  static constexpr Entry kPosition = UINT32_MAX;

  KeySorter(std::span<void* const> keys, const Rows& rows, int64_t row)
      : keys_(keys), rows_(rows), start_(rows.start(row, rows.length)) {}

  /// The first `kept` in order. `room` holds a row.
  Entries first(int64_t kept, Entry* room) const {
    const uint32_t* key = key_row(0);
    const int64_t stride = rows_.stride;
    int64_t size = 0;
    if (keys_.size() == 1 && kept * rows_.length <= kMostScanned) return by_scanning(kept, room);
    if (stride == 1 && can_select(rows_.length, kept)) {
      size = static_cast<int64_t>(select_entries({key, key + rows_.length}, kept, room));
    } else if (kept * kSelectionRatio > rows_.length) {
      for (; size < rows_.length; ++size) room[size] = Entry{key[size * stride]} << 32 | size;
    } else {
      size = select(kept, room);
    }
    sort({room, room + size}, 0);
    return {room, room + kept};
  }

 private:
  /// Selecting pays where under this share of a row is kept.
  static constexpr int64_t kSelectionRatio = 8;

  /// Up to here, a scan without branches for each entry that is kept is faster than any sort.
  static constexpr int64_t kMostScanned = 48;

  Entries by_scanning(int64_t kept, Entry* room) const {
    const uint32_t* key = key_row(0);
    Entry floor = 0;  // Entries below it wrap around, and so come last.
    for (int64_t i = 0; i < kept; ++i, ++floor) {
      Entry least = UINT64_MAX;
      for (int64_t at = 0; at < rows_.length; ++at)
        least = std::min(least, (Entry{key[at * rows_.stride]} << 32 | at) - floor);
      room[i] = floor += least;
    }
    return {room, room + kept};
  }

  const uint32_t* key_row(size_t key) const {
    return static_cast<const uint32_t*>(keys_[key]) + start_;
  }

  /// Collects entries among which are the first `kept`, and returns their number. Whenever they
  /// pile up, the bound tightens to the key of the last that would be kept.
  int64_t select(int64_t kept, Entry* room) const {
    constexpr int64_t kBlock = 32;
    const uint32_t* key = key_row(0);
    const int64_t stride = rows_.stride;
    const int64_t length = rows_.length;
    uint32_t bound = UINT32_MAX;
    int64_t size = 0;
    int64_t crowded = 2 * kept;
    for (int64_t begin = 0; begin < length; begin += kBlock) {
      if (stride == 1 && begin + kBlock <= length) {
        int hits = 0;  // Free of branches, so that it vectorises.
        for (int64_t i = 0; i < kBlock; ++i) hits += key[begin + i] <= bound ? 1 : 0;
        if (hits == 0) continue;
      }
      for (int64_t i = begin; i < std::min(begin + kBlock, length); ++i) {
        room[size] = Entry{key[i * stride]} << 32 | i;
        size += key[i * stride] <= bound ? 1 : 0;
      }
      if (size < crowded) continue;
      sort_integers({room, room + size});
      bound = room[kept - 1] >> 32;
      size = std::upper_bound(room, room + size, Entry{bound} << 32 | kPosition) - room;
      crowded = 2 * size;
    }
    return size;
  }

  static void sort_integers(Entries entries) {
    thread_local const hwy::Sorter sorter;
    if (entries.size() <= kMostRanked) return sort_by_ranking(entries);
    if (std::ranges::is_sorted(entries)) return;  // As the high words of small integers are.
    sorter(entries.data(), entries.size(), hwy::SortAscending());
  }

  void sort(Entries entries, size_t key) const {
    sort_integers(entries);
    if (key + 1 == keys_.size()) return;
    const uint32_t* next = key_row(key + 1);
    for (auto begin = entries.begin(), end = begin; begin != entries.end(); begin = end) {
      end = std::find_if(begin, entries.end(), [&](Entry e) { return (e ^ *begin) > kPosition; });
      if (end - begin == 1) continue;
      for (Entry& entry : Entries(begin, end)) {
        entry &= kPosition;
        entry |= Entry{next[entry * rows_.stride]} << 32;
      }
      sort({begin, end}, key + 1);
    }
  }

  std::span<void* const> keys_;
  const Rows& rows_;
  int64_t start_;
};

}  // namespace

Loader sort_by_comparator(SortSpec spec, KernelId less) {
  return [spec = std::move(spec), less](Rank& rank) -> Command {
    const Rows rows(spec);
    const int threads = threads_worth(rank.threads, 50.0 * rows.count * rows.length);
    return [spec, rows, threads, kernel = rank.kernels[less]](void* const* buffers) {
      const size_t arrays = spec.types.size();
      for_shares(threads, rows.count, [&](int64_t begin, int64_t end) {
        auto* room = reinterpret_cast<Entry*>(
            thread_scratch(2 * rows.length * sizeof(Entry) + (2 * arrays + 1) * sizeof(void*)));
        auto* arguments = reinterpret_cast<void**>(room + 2 * rows.length);
        uint8_t answer = 0;
        arguments[2 * arrays] = &answer;
        for (int64_t row = begin; row < end; ++row) {
          const int64_t start = rows.start(row, rows.length);
          const auto is_less = [&](Entry lhs, Entry rhs) {
            for (size_t i = 0; i < 2 * arrays; ++i) {
              const int64_t element = start + (i % 2 == 0 ? lhs : rhs) * rows.stride;
              arguments[i] =
                  static_cast<char*>(buffers[i / 2]) + element * bytes_of(spec.types[i / 2]);
            }
            kernel(arguments, 0, 1);
            return answer != 0;
          };
          const Entries order(room, rows.length);
          std::iota(order.begin(), order.end(), 0);
          const Entries sorted = merge_sort(order, Entries(order.end(), rows.length), is_less);
          gather_row(spec, rows, row, sorted, UINT64_MAX, buffers);
        }
      });
    };
  };
}

Loader sort_by_keys(SortSpec spec, int keys, int64_t kept, bool positions) {
  return [=, spec = std::move(spec)](Rank& rank) -> Command {
    const Rows rows(spec);
    const int threads = threads_worth(rank.threads, 3.0 * rows.count * rows.length);
    return [=](void* const* buffers) {
      for_shares(threads, kept > 0 ? rows.count : 0, [&](int64_t begin, int64_t end) {
        auto* room = reinterpret_cast<Entry*>(thread_scratch(rows.length * sizeof(Entry)));
        for (int64_t row = begin; row < end; ++row) {
          const Entries order = KeySorter({buffers, buffers + keys}, rows, row).first(kept, room);
          gather_row(spec, rows, row, order, KeySorter::kPosition, buffers + keys);
          if (!positions) continue;
          auto* out = static_cast<uint32_t*>(buffers[keys + 2 * spec.types.size()]);
          out += rows.start(row, kept);
          for (int64_t i = 0; i < kept; ++i) out[i * rows.stride] = static_cast<uint32_t>(order[i]);
        }
      });
    };
  };
}

}  // namespace shoal::runtime
