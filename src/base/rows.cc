#include "base/rows.h"

#include <algorithm>
#include <cstring>

#include "base/float_codec.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "base/rows.cc"
#include <hwy/foreach_target.h>  // Before highway.h.
#include <hwy/highway.h>

HWY_BEFORE_NAMESPACE();
namespace shoal::HWY_NAMESPACE {
namespace {

using enum ElementType;

template <typename From, typename To, typename Map>
HWY_INLINE void map_row(const void* in, void* out, size_t count, const Map map) {
  const auto* from = static_cast<const From*>(in);
  auto* to = static_cast<To*>(out);
#pragma omp simd
  for (size_t i = 0; i < count; ++i) to[i] = static_cast<To>(map(from[i]));
}

/// Calls `body` with a zero of the unsigned type of that size.
template <typename Body>
HWY_INLINE void with_bits(ElementType type, const Body& body) {
  const size_t bytes = bytes_of(type);
  bytes == 1   ? body(uint8_t{})
  : bytes == 2 ? body(uint16_t{})
  : bytes == 4 ? body(uint32_t{})
               : body(uint64_t{});
}

/// Keeps a type's own bits, and extends its sign.
struct Wrap {
  explicit Wrap(ElementType type)
      : mask(~uint64_t{0} >> (64 - info(type).bits)), sign(is_signed(type) ? mask / 2 + 1 : 0) {}
  HWY_INLINE uint64_t operator()(uint64_t bits) const { return ((bits & mask) ^ sign) - sign; }
  uint64_t mask, sign;
};

}  // namespace

void load_integers(ElementType type, const void* in, int64_t* out, size_t count) {
  with_bits(type, [&]<typename Bits>(Bits)
                      HWY_ATTR { map_row<Bits, int64_t>(in, out, count, Wrap(type)); });
}

void store_integers(ElementType type, const int64_t* in, void* out, size_t count) {
  with_bits(type, [&]<typename Bits>(Bits)
                      HWY_ATTR { map_row<int64_t, Bits>(in, out, count, Wrap(type)); });
}

void load_reals(ElementType type, const void* in, double* out, size_t count) {
  const auto same = [](auto value) HWY_ATTR { return value; };
  const auto whole = [wrap = Wrap(type)](uint64_t bits)
                         HWY_ATTR { return static_cast<int64_t>(wrap(bits)); };
  if (type == kF64) return map_row<double, double>(in, out, count, same);
  if (type == kF32) return map_row<float, double>(in, out, count, same);
  if (type == kU64) return map_row<uint64_t, double>(in, out, count, same);
  if (is_float(type)) {
    const auto decode = [codec = FloatCodec(type)](int32_t bits)
                            HWY_ATTR { return codec.decode(bits); };
    if (bytes_of(type) == 2) return map_row<uint16_t, double>(in, out, count, decode);
    return map_row<uint8_t, double>(in, out, count, decode);
  }
  with_bits(type,
            [&]<typename Bits>(Bits) HWY_ATTR { map_row<Bits, double>(in, out, count, whole); });
}

void store_floats(ElementType type, const double* in, void* out, size_t count) {
  const auto same = [](double value) HWY_ATTR { return value; };
  if (type == kF64) return map_row<double, double>(in, out, count, same);
  if (type == kF32) return map_row<double, float>(in, out, count, same);
  const FloatCodec codec(type);
  const auto encode = [codec](double value) HWY_ATTR { return codec.encode(value); };
  const auto exponent = [codec](double value) HWY_ATTR { return codec.encode_exponent(value); };
  if (info(type).format.mantissa_bits == 0)
    return map_row<double, uint8_t>(in, out, count, exponent);
  if (bytes_of(type) == 2) return map_row<double, uint16_t>(in, out, count, encode);
  map_row<double, uint8_t>(in, out, count, encode);
}

/// `values` are aligned, and are a multiple of any vector's lanes.
void widen_extent(Extent& extent, const double* values, size_t count) {
  namespace hn = hwy::HWY_NAMESPACE;
  const hn::ScalableTag<double> d;
  auto least = hn::Set(d, extent.least), most = hn::Set(d, extent.most);
  auto largest = hn::Set(d, extent.largest_finite);
  for (size_t i = 0; i < count; i += hn::Lanes(d)) {
    const auto value = hn::Load(d, values + i);
    least = hn::IfThenElse(hn::Lt(value, least), value, least);
    most = hn::IfThenElse(hn::Gt(value, most), value, most);
    largest = hn::Max(largest, hn::IfThenElseZero(hn::IsFinite(value), hn::Abs(value)));
    extent.nans += static_cast<int64_t>(hn::CountTrue(d, hn::IsNaN(value)));
  }
  extent.least = hn::GetLane(hn::MinOfLanes(d, least));
  extent.most = hn::GetLane(hn::MaxOfLanes(d, most));
  extent.largest_finite = hn::GetLane(hn::MaxOfLanes(d, largest));
}

}  // namespace shoal::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace shoal {

HWY_EXPORT(load_integers);
HWY_EXPORT(store_integers);
HWY_EXPORT(load_reals);
HWY_EXPORT(store_floats);
HWY_EXPORT(widen_extent);

void load_integers(ElementType type, const void* elements, std::span<int64_t> values) {
  HWY_DYNAMIC_DISPATCH(load_integers)(type, elements, values.data(), values.size());
}

void store_integers(ElementType type, void* elements, std::span<const int64_t> values) {
  HWY_DYNAMIC_DISPATCH(store_integers)(type, values.data(), elements, values.size());
}

void load_reals(ElementType type, const void* elements, std::span<double> values) {
  HWY_DYNAMIC_DISPATCH(load_reals)(type, elements, values.data(), values.size());
}

void store_floats(ElementType type, void* elements, std::span<const double> values) {
  HWY_DYNAMIC_DISPATCH(store_floats)(type, values.data(), elements, values.size());
}

void Extent::add(ElementType type, const void* elements, int64_t count) {
  constexpr int64_t kMostLanes = 8;
  const ElementType part = real_type(type);
  count *= is_complex(type) ? 2 : 1;
  alignas(64) double row[kRowElements];
  for (int64_t first = 0; first < count; first += kRowElements) {
    const int64_t length = std::min(kRowElements, count - first);
    const int64_t padding = -length & (kMostLanes - 1);
    load_reals(part, static_cast<const std::byte*>(elements) + first * bytes_of(part),
               std::span(row).first(length));
    std::fill_n(row + length, padding, row[0]);
    nans -= std::isnan(row[0]) ? padding : 0;
    HWY_DYNAMIC_DISPATCH(widen_extent)(*this, row, length + padding);
  }
}

namespace {

/// Of up to kRowElements.
size_t convert_row(ElementType from, const void* in, ElementType to, void* out, size_t count) {
  double reals[kRowElements];
  int64_t wanted[kRowElements], kept[kRowElements];
  if (is_float(from) || is_float(to)) load_reals(from, in, {reals, count});
  if (is_float(to)) {
    store_floats(to, out, {reals, count});
    return count;
  }
  const bool to_u64 = to == ElementType::kU64;
  if (is_float(from)) {
    const double least = to_u64 ? 0 : -0x1p63;
    for (size_t i = 0; i < count; ++i) {
      if (!(reals[i] >= least && reals[i] < least + 0x1p64) || std::trunc(reals[i]) != reals[i]) {
        count = i;
        break;
      }
      wanted[i] = to_u64 ? static_cast<int64_t>(static_cast<uint64_t>(reals[i]))
                         : static_cast<int64_t>(reals[i]);
    }
  } else {
    load_integers(from, in, {wanted, count});
    if (to_u64 != (from == ElementType::kU64))  // They disagree on what the top bit means.
      count = std::find_if(wanted, wanted + count, [](int64_t v) { return v < 0; }) - wanted;
  }
  if (count == 0) return 0;
  store_integers(to, out, {wanted, count});
  load_integers(to, out, {kept, count});
  if (std::memcmp(wanted, kept, count * sizeof(int64_t)) == 0) return count;
  return std::mismatch(wanted, wanted + count, kept).first - wanted;
}

}  // namespace

int64_t convert_elements(ElementType from, const void* in, ElementType to, void* out,
                         int64_t count) {
  if (from == to && info(to).bits >= 8) {
    std::copy_n(static_cast<const std::byte*>(in), count * bytes_of(to),
                static_cast<std::byte*>(out));
    return count;
  }
  for (int64_t first = 0; first < count; first += kRowElements) {
    const size_t length = std::min(kRowElements, count - first);
    const size_t done =
        convert_row(from, static_cast<const std::byte*>(in) + first * bytes_of(from), to,
                    static_cast<std::byte*>(out) + first * bytes_of(to), length);
    if (done < length) return first + static_cast<int64_t>(done);
  }
  return count;
}

}  // namespace shoal
#endif
