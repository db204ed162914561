#include "cli/npz.h"

#include <fmt/format.h>
#include <zip.h>

#include <cstring>
#include <filesystem>

#include "base/fail.h"
#include "base/huge_pages.h"
#include "base/parse_number.h"
#include "base/rows.h"
#include "base/scalar.h"
#include "cli/npy_header.h"

namespace shoal::cli {
namespace {

using Archive = std::unique_ptr<zip_t, decltype([](zip_t* zip) { zip_discard(zip); })>;
using Member = std::unique_ptr<zip_file_t, decltype([](zip_file_t* file) { zip_fclose(file); })>;

/// Deflate cannot do better, so a member that claims to is refused before any memory is taken.
constexpr uint64_t kMaxCompression = 1032;

Archive open_archive(const std::string& path) {
  int code = 0;
  Archive archive(zip_open(path.c_str(), ZIP_RDONLY, &code));
  if (archive) return archive;
  zip_error_t error;
  zip_error_init_with_code(&error, code);
  const std::string cause = zip_error_strerror(&error);
  zip_error_fini(&error);
  bad_input("{}: cannot read as a file from numpy.savez: {}", path, cause);
}

std::string describe(const NpzArray& array) {
  return fmt::format("{}: array '{}'", array.file, array.name);
}

std::unique_ptr<std::byte[]> allocate(size_t bytes) {
  auto memory = std::make_unique_for_overwrite<std::byte[]>(bytes);
  prefer_huge_pages(memory.get(), bytes);
  return memory;
}

/// Calls `body` with a zeroed array of `bytes`, so that it knows their number as it is compiled.
void with_size(int64_t bytes, const auto& body) {
  bytes == 1   ? body(std::array<std::byte, 1>())
  : bytes == 2 ? body(std::array<std::byte, 2>())
  : bytes == 4 ? body(std::array<std::byte, 4>())
  : bytes == 8 ? body(std::array<std::byte, 8>())
               : body(std::array<std::byte, 16>());
}

void swap_bytes(NpzArray& array) {
  const int64_t part = array.type ? bytes_of(real_type(*array.type)) : array.element_bytes;
  const int64_t count = product(array.dims) * array.element_bytes / part;
  with_size(part, [count, bytes = array.bytes.get()]<typename Part>(Part) {
    for (Part& each : std::span(reinterpret_cast<Part*>(bytes), count)) {
      uint64_t bits = 0;
      std::memcpy(&bits, &each, std::min(sizeof(Part), sizeof(bits)));
      bits = __builtin_bswap64(bits) >> (64 - 8 * std::min(sizeof(Part), sizeof(bits)));
      std::memcpy(&each, &bits, std::min(sizeof(Part), sizeof(bits)));
    }
  });
}

/// Copies a block from column-major to row-major order, halving it until it fits the cache.
template <typename Element>
void reorder(const Element* from, Element* to, Dims& sizes, const Dims& from_strides,
             const Dims& to_strides) {
  constexpr int64_t kCachedElements = 1024;
  const size_t longest = std::ranges::max_element(sizes) - sizes.begin();
  const int64_t length = sizes[longest];
  const int64_t count = product(sizes);
  if (count == length) {
    for (int64_t i = 0; i < length; ++i)
      to[i * to_strides[longest]] = from[i * from_strides[longest]];
    return;
  }
  // A block that fits is walked by its other dimensions, so that the loop above is a long one.
  size_t cut = longest;
  if (count <= kCachedElements)
    for (cut = 0; cut == longest || sizes[cut] == 1;) ++cut;
  const int64_t whole = sizes[cut];
  const int64_t step = count <= kCachedElements ? 1 : ceil_div(whole, 2);
  for (int64_t first = 0; first < whole; first += step) {
    sizes[cut] = std::min(step, whole - first);
    reorder(from + first * from_strides[cut], to + first * to_strides[cut], sizes, from_strides,
            to_strides);
  }
  sizes[cut] = whole;
}

void from_fortran_order(NpzArray& array) {
  if (product(array.dims) <= 1) return;
  Dims from_strides = row_major_strides({array.dims.rbegin(), array.dims.rend()});
  std::ranges::reverse(from_strides);
  auto ordered = allocate(product(array.dims) * array.element_bytes);
  with_size(array.element_bytes, [&]<typename Element>(Element) {
    reorder(reinterpret_cast<const Element*>(array.bytes.get()),
            reinterpret_cast<Element*>(ordered.get()), array.dims, from_strides,
            row_major_strides(array.dims));
  });
  array.bytes = std::move(ordered);
}

/// Takes its size from `room_bytes`.
NpzArray read_member(zip_t* archive, zip_uint64_t index, const std::string& path,
                     uint64_t& room_bytes) {
  zip_stat_t stat;
  const Member member(zip_fopen_index(archive, index, 0));
  if (!member || zip_stat_index(archive, index, 0, &stat) != 0) {
    bad_input("{}: {}", path, zip_strerror(archive));
  }
  NpzArray array{path, stat.name};
  if (array.name.ends_with(".npy")) array.name.resize(array.name.size() - 4);
  const std::string where = describe(array);
  if (stat.size / kMaxCompression > std::filesystem::file_size(path)) {
    bad_input("{} claims {} bytes, which the file cannot hold", where, stat.size);
  }

  uint64_t left = stat.size;
  const auto read_into = [&](void* out, uint64_t size) {
    if (size > left || zip_fread(member.get(), out, size) != size) {
      bad_input("{} is damaged or cut short", where);
    }
    left -= size;
  };
  const auto read_text = [&](size_t size) {
    std::string text(size, '\0');
    read_into(text.data(), size);
    return text;
  };
  const NpyHeader header = read_npy_header(read_text, where);
  array.type = header.type;
  array.element_bytes = header.element_bytes;
  array.dims = header.dims;

  double bound = array.element_bytes;  // In floating point, where an absurd shape cannot overflow.
  for (const int64_t size : array.dims) bound *= std::max<double>(size, 1);
  if (bound > 0x1p62 || product(array.dims) * array.element_bytes != left) {
    bad_input("{} has shape [{}] but {} bytes of data", where, fmt::join(array.dims, ","), left);
  }
  if (left > room_bytes) {
    bad_input("{} has shape [{}], which is more than the program can use or the memory can hold",
              where, fmt::join(array.dims, ","));
  }
  room_bytes -= left;
  array.bytes = allocate(left);
  read_into(array.bytes.get(), left);
  // Reading on past the end makes libzip compare the checksum.
  if (char extra = 0; zip_fread(member.get(), &extra, 1) != 0) bad_input("{} is damaged", where);
  if (header.big_endian) swap_bytes(array);
  if (header.fortran_order) from_fortran_order(array);
  return array;
}

/// N for `arr_N`; keywords come after all of those.
uint64_t argument_number(const NpzArray& array) {
  const std::string_view name = array.name;
  uint64_t number = UINT64_MAX;
  return name.starts_with("arr_") && parse_number(name.substr(4), number) ? number : UINT64_MAX;
}

}  // namespace

std::vector<NpzArray> read_npz(const std::string& path, uint64_t most_bytes) {
  const Archive archive = open_archive(path);
  std::vector<NpzArray> arrays;
  for (zip_int64_t i = 0; i < zip_get_num_entries(archive.get(), 0); ++i) {
    arrays.push_back(read_member(archive.get(), i, path, most_bytes));
  }
  std::ranges::stable_sort(arrays, {}, argument_number);
  return arrays;
}

NpzValue::NpzValue(const NpzArray& array, const ArrayType& wanted, int rank, int ranks)
    : array_(array), to_(wanted.type), count_(product(wanted.dims)) {
  const ElementType to = wanted.type;
  const ElementType from = array.type.value_or(to);
  const bool shared = array.dims == wanted.dims;
  if (!shared && array.dims != joined({ranks}, wanted.dims)) {
    bad_input("{} has shape [{}], but the program needs [{}], or [{}] for a value per rank",
              describe(array), fmt::join(array.dims, ","), fmt::join(wanted.dims, ","),
              fmt::join(joined({ranks}, wanted.dims), ","));
  }
  if (!array.type && (numpy_has(to) || array.element_bytes != bytes_of(to))) {
    bad_input("{} holds raw {}-byte values, which cannot be read as {}", describe(array),
              array.element_bytes, name_of(to));
  }
  if (is_complex(from) && !is_complex(to)) {
    bad_input("{} is complex, but the program needs {}", describe(array), name_of(to));
  }

  first_ = shared ? 0 : rank * count_;
}

void NpzValue::copy(int64_t first, int64_t count, void* out) const {
  const ElementType from = array_.type.value_or(to_);
  const std::byte* in = array_.bytes.get() + (first_ + first) * array_.element_bytes;
  const int64_t parts = is_complex(from) ? 2 * count : count;
  const int64_t done = convert_elements(real_type(from), in, real_type(to_), out, parts);
  if (done < parts) {
    bad_input("{} holds {} at position {}, which does not fit {}", describe(array_),
              load_real(from, in + done * bytes_of(from)), first_ + first + done, name_of(to_));
  }
  if (is_complex(from) || !is_complex(to_)) return;
  with_size(bytes_of(real_type(to_)), [&]<typename Part>(Part zero) {
    auto* reals = static_cast<Part*>(out);
    for (int64_t i = count; i-- > 0;) {
      reals[2 * i + 1] = zero;
      reals[2 * i] = reals[i];
    }
  });
}

}  // namespace shoal::cli
