#pragma once

#include <charconv>
#include <string_view>

namespace shoal {

/// Whether all of `text` is a T. `how` is std::from_chars's base or format.
template <typename T, typename... How>
bool parse_number(std::string_view text, T& value, How... how) {
  const auto [end, error] = std::from_chars(text.begin(), text.end(), value, how...);
  return error == std::errc() && end == text.end();
}

}  // namespace shoal
