#include <unistd.h>
#include <zip.h>

#include <cstring>
#include <filesystem>

#include "base/fail.h"
#include "base/rows.h"
#include "cli/npy_header.h"
#include "cli/npz.h"

namespace shoal::cli {
namespace {

/// The type itself if NumPy has it, else f32 or s8.
ElementType numpy_type(ElementType type) {
  if (numpy_has(type)) return type;
  return is_float(type) ? ElementType::kF32 : ElementType::kS8;
}

/// Streams one .npy member to libzip, widening on the way, so that no second copy is ever held.
class MemberSource {
 public:
  explicit MemberSource(const NpzOutput& output)
      : output_(output),
        stored_{numpy_type(output.each.type), output.each.dims},
        row_bytes_(bytes_of(stored_)),
        header_(npy_header({stored_.type, joined({std::ssize(output.by_rank)}, stored_.dims)})) {}

  static zip_int64_t callback(void* self, void* data, zip_uint64_t size, zip_source_cmd_t command) {
    auto& source = *static_cast<MemberSource*>(self);
    if (command == ZIP_SOURCE_READ) return source.read(static_cast<std::byte*>(data), size);
    if (command == ZIP_SOURCE_SUPPORTS) return ZIP_SOURCE_SUPPORTS_READABLE;
    if (command != ZIP_SOURCE_STAT) return 0;
    auto* stat = static_cast<zip_stat_t*>(data);  // The size tells libzip when to use ZIP64.
    zip_stat_init(stat);
    stat->size = source.header_.size() + source.row_bytes_ * source.output_.by_rank.size();
    stat->valid = ZIP_STAT_SIZE;
    return sizeof(zip_stat_t);
  }

 private:
  int64_t read(std::byte* out, int64_t wanted) {
    if (pending_.empty()) refill();
    const int64_t size = std::min<int64_t>(wanted, pending_.size());
    std::copy_n(pending_.data(), size, out);
    pending_ = pending_.subspan(size);
    return size;
  }

  void refill() {
    const int64_t count = product(stored_.dims);
    if (done_ == count * std::ssize(output_.by_rank)) return;
    const ElementType type = output_.each.type;
    const int64_t first = done_ % count;
    const int64_t piece = std::min<int64_t>(count - first, 1 << 14);
    const auto* in = static_cast<const std::byte*>(output_.by_rank[done_ / count]);
    pending_ = {in + first * bytes_of(type), piece * bytes_of(type)};
    done_ += piece;
    if (stored_.type == type) return;
    widened_.resize(piece * bytes_of(stored_.type));
    convert_elements(type, pending_.data(), stored_.type, widened_.data(), piece);
    pending_ = widened_;
  }

  const NpzOutput& output_;
  ArrayType stored_;
  int64_t row_bytes_;
  std::string header_;
  std::span<const std::byte> pending_ = std::as_bytes(std::span(header_));
  std::vector<std::byte> widened_;
  int64_t done_ = 0;  // Elements, over all ranks.
};

/// A file beside `path` that takes its place when it is whole. It stands in for libzip's own, which
/// writes 4 KiB at a time and so takes twice as long.
class Draft {
 public:
  explicit Draft(const std::string& path)
      : path_(path), name_(fmt::format("{}.{}.part", path, getpid())) {
    unlink(name_.c_str());
    file_ = std::fopen(name_.c_str(), "wbxe");
    check(file_ != nullptr);
    std::setvbuf(file_, buffer_.data(), _IOFBF, buffer_.size());
  }
  Draft(const Draft&) = delete;
  ~Draft() {
    if (file_ != nullptr) std::fclose(file_);
    unlink(name_.c_str());
  }

  void check(bool done) const {
    if (!done) bad_input("{}: cannot write: {}", path_, std::strerror(errno));
  }
  bool write(const void* data, size_t size) { return std::fwrite(data, 1, size, file_) == size; }
  void commit() {
    std::error_code missing;
    const auto old = std::filesystem::status(path_, missing);
    if (!missing) std::filesystem::permissions(name_, old.permissions(), missing);
    check(std::fclose(std::exchange(file_, nullptr)) == 0 &&
          rename(name_.c_str(), path_.c_str()) == 0);
  }

  static zip_int64_t callback(void* self, void* data, zip_uint64_t size, zip_source_cmd_t command) {
    auto& draft = *static_cast<Draft*>(self);
    const auto* seek = static_cast<const zip_source_args_seek_t*>(data);
    switch (command) {
      case ZIP_SOURCE_SUPPORTS:
        return ZIP_SOURCE_SUPPORTS_WRITABLE;
      case ZIP_SOURCE_WRITE:
        return draft.write(data, size) ? static_cast<zip_int64_t>(size) : -1;
      case ZIP_SOURCE_SEEK_WRITE:
        return fseeko(draft.file_, seek->offset, seek->whence);
      case ZIP_SOURCE_TELL_WRITE:
        return ftello(draft.file_);
      case ZIP_SOURCE_ERROR:
        return zip_error_to_data(&draft.error_, data, size);
      default:
        return 0;
    }
  }

 private:
  std::string path_, name_;
  std::vector<char> buffer_ = std::vector<char>(1 << 20);
  std::FILE* file_ = nullptr;
  zip_error_t error_{ZIP_ER_WRITE};
};

}  // namespace

void write_npz(const std::string& path, const std::vector<NpzOutput>& outputs) {
  // Renaming would replace a device such as /dev/null.
  if (std::error_code ignored;
      std::filesystem::exists(path, ignored) && !std::filesystem::is_regular_file(path, ignored)) {
    bad_input("{}: cannot write: not a regular file", path);
  }
  Draft draft(path);
  if (outputs.empty()) {  // libzip will not write an archive with no members.
    constexpr char kEndRecord[22] = "PK\5\6";
    draft.check(draft.write(kEndRecord, sizeof(kEndRecord)));
    return draft.commit();
  }

  std::vector<std::unique_ptr<MemberSource>> sources;
  std::unique_ptr<zip_t, decltype(&zip_discard)> archive(
      zip_open_from_source(zip_source_function_create(Draft::callback, &draft, nullptr),
                           ZIP_CREATE | ZIP_TRUNCATE, nullptr),
      zip_discard);
  draft.check(archive != nullptr);
  for (const NpzOutput& output : outputs) {
    sources.push_back(std::make_unique<MemberSource>(output));
    zip_source_t* source =
        zip_source_function(archive.get(), MemberSource::callback, sources.back().get());
    const zip_int64_t index =
        zip_file_add(archive.get(), (output.name + ".npy").c_str(), source, ZIP_FL_ENC_UTF_8);
    if (index < 0) zip_source_free(source);
    draft.check(index >= 0 && zip_set_file_compression(archive.get(), index, ZIP_CM_STORE, 0) == 0);
  }
  draft.check(zip_close(archive.get()) == 0);
  std::ignore = archive.release();  // Closing has freed it.
  draft.commit();
}

}  // namespace shoal::cli
