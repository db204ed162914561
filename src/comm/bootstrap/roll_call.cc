#include "comm/bootstrap/roll_call.h"

#include <fmt/format.h>

#include <charconv>

#include "base/fail.h"
#include "comm/host/patience.h"

namespace shoal::comm {
namespace {

/// Rank 0 reads each rank's value and sets one list, so that no other rank makes `size` requests.
/// The list is "LENGTH VALUE" for each rank, or "!" and what went wrong.
struct Exchange {
  const Store& store;
  const int rank, size;
  const std::string key;
  const Patience patience;

  std::string key_of(int member) const { return fmt::format("shoal/{}/{}", key, member); }
  std::string list_key() const { return "shoal/" + key; }

  [[noreturn]] void time_out() const {
    std::vector<int> missing;
    for (int member = 0; member < size; ++member) {
      if (!store.get(key_of(member))) missing.push_back(member);
    }
    if (missing.empty()) missing.push_back(0);
    const std::string why = describe_absence(missing, patience.timeout_s());
    if (rank == 0) {
      store.set(list_key(), "!" + why);
      usleep(200'000);  // The store may end with this rank; the others look every 50 ms.
    }
    peer_failed("cannot start the job: {}", why);
  }

  std::string await(const std::string& name) const {
    std::optional<std::string> value;
    while (!(value = store.get(name))) {
      if (!patience.wait()) time_out();
    }
    return *value;
  }

  std::vector<std::string> run(const std::string& own) const {
    store.set(key_of(rank), own);
    std::string list;
    for (int member = 0; member < size && rank == 0; ++member) {
      const std::string value = await(key_of(member));
      list += fmt::format("{} {}", value.size(), value);
    }
    rank == 0 ? store.set(list_key(), list) : void(list = await(list_key()));
    if (list.starts_with('!')) peer_failed("cannot start the job: {}", list.substr(1));

    std::vector<std::string> values;
    for (const char *at = list.data(), *end = at + list.size(); at < end;) {
      size_t length = 0;
      at = std::from_chars(at, end, length).ptr + 1;
      if (at > end || length > end - at) break;
      values.emplace_back(at, length);
      at += length;
    }
    if (values.size() != size || values[rank] != own) {
      bad_input(
          "rank {} of {} is not the one that rank 0 found: the ranks disagree on their number, two "
          "have one rank, or another job has used the store",
          rank, size);
    }
    return values;
  }
};

}  // namespace

std::string describe_absence(std::span<const int> ranks, double timeout_s) {
  const std::span shown = ranks.first(std::min<size_t>(ranks.size(), 64));
  const std::string more =
      shown.size() < ranks.size() ? fmt::format(" and {} more", ranks.size() - shown.size()) : "";
  return fmt::format("timed out: rank {}{} {} not arrived after {:g} s",
                     fmt::join(shown, ", rank "), more, ranks.size() == 1 ? "has" : "have",
                     timeout_s);
}

RollCall roll_call_through(Store store, int rank, int size, const Options& options) {
  return {rank, size,
          [=, store = std::move(store)](const std::string& key, const std::string& value) {
            return Exchange{store, rank, size, key, Patience(options)}.run(value);
          }};
}

}  // namespace shoal::comm
