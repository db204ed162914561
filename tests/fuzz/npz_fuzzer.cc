// Reads each input as a .npz file, and as the one member of a sound one, which gets past the
// checksum to the header and the conversions.
#include <unistd.h>
#include <zip.h>

#include <filesystem>
#include <fstream>

#include "cli/npz.h"
#include "shoal/error.h"

namespace shoal::cli {
namespace {

void read_and_convert(const std::string& path) {
  try {
    for (const NpzArray& array : read_npz(path)) {
      const ArrayType wanted{kElementTypes[product(array.dims) % std::size(kElementTypes)].type,
                             array.dims};
      std::vector<std::byte> out(bytes_of(wanted));
      NpzValue(array, wanted, 0, 1).copy(out.data());
    }
  } catch (const Error& error) {
    if (error.kind() != ErrorKind::kBadInput) throw;
  }
}

}  // namespace
}  // namespace shoal::cli

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  const std::string path =
      std::filesystem::temp_directory_path() / ("fuzz" + std::to_string(getpid()));
  std::ofstream(path, std::ios::binary).write(reinterpret_cast<const char*>(data), size);
  shoal::cli::read_and_convert(path);

  zip_t* archive = zip_open(path.c_str(), ZIP_CREATE | ZIP_TRUNCATE, nullptr);
  zip_file_add(archive, "x.npy", zip_source_buffer(archive, data, size, 0), 0);
  zip_set_file_compression(archive, 0, ZIP_CM_STORE, 0);
  zip_close(archive);
  shoal::cli::read_and_convert(path);
  std::filesystem::remove(path);
  return 0;
}
