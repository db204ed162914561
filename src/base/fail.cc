#include "base/fail.h"

namespace shoal {

void throw_error(ErrorKind kind, fmt::string_view format, fmt::format_args args) {
  constexpr size_t kMostBytes = 16 << 10;  // It may quote a name of any length.
  std::string message = fmt::vformat(format, args);
  if (message.size() > kMostBytes)
    message.replace(kMostBytes / 2, message.size() - kMostBytes, " ... ");
  throw Error(kind, kind == ErrorKind::kInternal ? "a bug in Shoal: " + message : message);
}

Error current_error() try { throw; } catch (const Error& error) {
  return error;
} catch (const std::bad_alloc&) {
  return {ErrorKind::kBadInput, "out of memory"};
} catch (const std::exception& error) {
  return {ErrorKind::kBadInput, error.what()};
} catch (...) {
  return {ErrorKind::kBadInput, "an exception of an unknown type"};
}

}  // namespace shoal
