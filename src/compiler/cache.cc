// An entry is a checksum, then the whole key and each object, each behind its length. It appears by
// rename, so concurrent jobs see all of it or nothing.
#include "compiler/cache.h"

#include <dlfcn.h>
#include <fmt/core.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cstring>
#include <filesystem>
#include <fstream>
#include <map>
#include <sstream>

#include "base/fail.h"
#include "base/parse_number.h"

namespace shoal::compiler {
namespace {

namespace fs = std::filesystem;

constexpr std::string_view kPrefix = "kernels-";

uint64_t hash_of(std::string_view bytes) { return std::hash<std::string_view>()(bytes); }

/// Its entries are run as code, so it must be this user's alone to write.
std::optional<fs::path> private_folder() {
  fs::path folder;
  for (const auto& [variable, below] :
       {std::pair{"HOME", ".cache/shoal"}, {"XDG_CACHE_HOME", "shoal"}, {"SHOAL_CACHE_DIR", "."}}) {
    if (const char* value = std::getenv(variable); value != nullptr && *value != 0)
      folder = fs::path(value) / below;
  }
  std::error_code ignored;
  folder = folder.lexically_normal();
  if (fs::create_directories(folder, ignored))
    fs::permissions(folder, fs::perms::owner_all, ignored);
  struct stat status{};
  const bool is_private = stat(folder.c_str(), &status) == 0 && status.st_uid == geteuid() &&
                          (status.st_mode & (S_IWGRP | S_IWOTH)) == 0;
  return is_private ? std::optional(folder) : std::nullopt;
}

/// Any rebuild of Shoal may generate other code.
std::string key_of(const std::string& description) {
  Dl_info library{};
  struct stat status{};
  dladdr(reinterpret_cast<void*>(&key_of), &library);
  if (std::strstr(library.dli_fname, ".so") == nullptr || stat(library.dli_fname, &status) != 0)
    stat("/proc/self/exe", &status);
  return fmt::format("{} {} {}.{} {}\n{}", status.st_ino, status.st_size, status.st_mtim.tv_sec,
                     status.st_mtim.tv_nsec, codegen::cpu::host_description(), description);
}

fs::path path_of(const fs::path& folder, const std::string& key) {
  return folder / fmt::format("{}{:016x}", kPrefix, hash_of(key));
}

std::string word(uint64_t value) { return {reinterpret_cast<const char*>(&value), sizeof value}; }

void trim(const fs::path& folder) {
  uint32_t megabytes = 256;
  const char* setting = std::getenv("SHOAL_CACHE_MB");
  if (setting != nullptr && *setting != 0 && !parse_number(setting, megabytes))
    bad_input("SHOAL_CACHE_MB is \"{}\", not a whole number", setting);
  const uint64_t limit = uint64_t{megabytes} << 20;
  std::error_code error;
  std::multimap<fs::file_time_type, fs::path, std::greater<>> newest_first;
  for (fs::directory_iterator at(folder, error); !error && at != fs::directory_iterator();
       at.increment(error)) {
    std::error_code gone;
    if (at->path().filename().native().starts_with(kPrefix))
      newest_first.emplace(at->last_write_time(gone), at->path());
  }
  constexpr size_t kMostEntries = 1000;  // Keeps this scan under a few milliseconds.
  uint64_t total = 0;
  size_t entries = 0;
  for (const auto& [time, path] : newest_first) {
    const uint64_t bytes = fs::file_size(path, error);
    if (error) continue;
    total += bytes;
    if (++entries > kMostEntries || total > limit) fs::remove(path, error);
  }
}

}  // namespace

std::optional<codegen::cpu::Objects> find_in_cache(const std::string& description) {
  const std::optional<fs::path> folder = private_folder();
  if (!folder) return std::nullopt;
  const std::string key = key_of(description);
  const fs::path path = path_of(*folder, key);
  const std::string entry =
      (std::ostringstream() << std::ifstream(path, std::ios::binary).rdbuf()).str();
  std::string_view rest = entry;
  const auto take_word = [&] {
    uint64_t value = 0;
    rest.remove_prefix(rest.copy(reinterpret_cast<char*>(&value), sizeof value));
    return value;
  };
  if (const uint64_t checksum = take_word(); rest.empty() || checksum != hash_of(rest))
    return std::nullopt;
  codegen::cpu::Objects parts;
  while (!rest.empty()) {
    const uint64_t length = take_word();
    rest.remove_prefix(parts.emplace_back(rest.substr(0, length)).size());
  }
  if (parts[0] != key) return std::nullopt;
  parts.erase(parts.begin());
  std::error_code ignored;
  fs::last_write_time(path, fs::file_time_type::clock::now(), ignored);
  return parts;
}

void add_to_cache(const std::string& description, const codegen::cpu::Objects& objects) {
  const std::optional<fs::path> folder = private_folder();
  if (!folder) return;
  const std::string key = key_of(description);
  std::string body = word(key.size()) + key;
  for (const std::string& object : objects) body += word(object.size()) + object;

  const fs::path path = path_of(*folder, key);
  std::string partial = path.native() + ".XXXXXX";
  const int file = mkstemp(partial.data());
  if (file < 0) return;
  const std::string entry = word(hash_of(body)) + body;
  const bool is_whole = write(file, entry.data(), entry.size()) == std::ssize(entry);
  if (close(file) != 0 || !is_whole || rename(partial.c_str(), path.c_str()) != 0)
    unlink(partial.c_str());
  trim(*folder);
}

}  // namespace shoal::compiler
