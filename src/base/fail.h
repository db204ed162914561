#pragma once

#include <fmt/core.h>

#include "shoal/error.h"

namespace shoal {

[[noreturn]] void throw_error(ErrorKind kind, fmt::string_view format, fmt::format_args args);

/// In a handler: the exception as an Error. Any other kind counts as bad input, since callers' own
/// functions throw those.
Error current_error();

template <typename... Args>
[[noreturn]] void bad_input(fmt::format_string<Args...> format, const Args&... args) {
  throw_error(ErrorKind::kBadInput, format, fmt::make_format_args(args...));
}

template <typename... Args>
[[noreturn]] void peer_failed(fmt::format_string<Args...> format, const Args&... args) {
  throw_error(ErrorKind::kPeerFailed, format, fmt::make_format_args(args...));
}

template <typename... Args>
[[noreturn]] void internal_error(fmt::format_string<Args...> format, const Args&... args) {
  throw_error(ErrorKind::kInternal, format, fmt::make_format_args(args...));
}

}  // namespace shoal

/// An invariant of Shoal's own, checked in every build.
#define SHOAL_CHECK(condition) \
  ((condition) ? void() : ::shoal::internal_error("{}:{}: {}", __FILE_NAME__, __LINE__, #condition))
