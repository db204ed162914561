#include "comm/bootstrap/rank_table.h"

#include <arpa/inet.h>

#include <algorithm>
#include <cstring>
#include <fstream>
#include <nlohmann/json.hpp>

#include "base/fail.h"
#include "base/parse_number.h"
#include "comm/host/patience.h"
#include "comm/shm/job.h"

namespace shoal::comm {
namespace {

using nlohmann::json;

constexpr size_t kMaxBytes = 16 * kMiB;
constexpr int kMaxDepth = 32;
constexpr int kMaxContainers = 100'000;
constexpr size_t kMaxTextBytes = 1024;

std::string_view trimmed(std::string_view text) {
  text.remove_prefix(std::min(text.find_first_not_of(" \t\r\n"), text.size()));
  return text.substr(0, text.find_last_not_of(" \t\r\n") + 1);
}

/// A value with its path, which errors name.
class Field {
 public:
  Field(const json* value, std::string path, const std::string& file)
      : value_(value), path_(std::move(path)), file_(file) {}

  /// Writers leave a field out in three ways.
  explicit operator bool() const {
    return value_ != nullptr && !value_->is_null() && *value_ != json("");
  }
  const std::string& path() const { return path_; }

  Field operator[](const char* key) const {
    if (value_ == nullptr || !value_->is_object()) refuse("is not an object");
    const auto found = value_->find(key);
    return {found == value_->end() ? nullptr : &*found, path_.empty() ? key : path_ + "." + key,
            file_};
  }
  Field either(const Field& other) const { return *this || !other ? *this : other; }

  std::vector<Field> items() const {
    if (value_ == nullptr || !value_->is_array()) refuse("is not a list");
    if (value_->size() > kMaxContainers) refuse("is too long");
    std::vector<Field> items;
    for (const json& item : *value_)
      items.emplace_back(&item, fmt::format("{}[{}]", path_, items.size()), file_);
    return items;
  }

  std::string text() const {
    if (!*this || value_->is_structured()) refuse("is not text");
    if (value_->is_string() && value_->get_ref<const std::string&>().size() > kMaxTextBytes)
      refuse(fmt::format("is longer than {} bytes", kMaxTextBytes));
    return value_->is_string() ? std::string(trimmed(value_->get_ref<const std::string&>()))
                               : value_->dump();
  }

  int number(int most) const {
    const std::string digits = *this && value_->is_structured() ? "?" : text();
    double number = -1;
    if (!parse_number(digits, number, std::chars_format::fixed) ||
        !(number >= 0 && number <= most) || number != static_cast<int>(number)) {
      refuse(fmt::format("is not a whole number from 0 to {}", most));
    }
    return static_cast<int>(number);
  }
  std::optional<int> optional_number(int most) const {
    return *this ? std::optional(number(most)) : std::nullopt;
  }

  [[noreturn]] void refuse(std::string_view why) const {
    const std::string place = path_.empty() ? "the table" : path_;
    if (!*this) bad_input("{}: {} is missing", file_, place);
    const std::string shown = value_->dump(-1, ' ', true);
    bad_input("{}: {}: {}{} {}", file_, place, shown.substr(0, 60), shown.size() > 60 ? "..." : "",
              why);
  }

  [[noreturn]] void refuse_number(std::string_view why) const {
    bad_input("{}: {}: {} {}", file_, path_, text(), why);
  }

 private:
  const json* value_;
  std::string path_;
  const std::string& file_;
};

/// A rank as the table lists it.
struct Listed {
  Field rank, device, host, address, port;
};

std::vector<Listed> list_ranks(const Field& table) {
  std::vector<Listed> all;
  if (table["server_list"]) {
    for (const Field& server : table["server_list"].items()) {
      const Field host = server["host_ip"].either(server["server_id"]);
      if (!host) server["server_id"].refuse("");
      for (const Field& device : server["device"].items()) {
        all.push_back(
            {device["rank_id"], device["device_id"], host, server["host_ip"], device["host_port"]});
      }
    }
  } else if (table["node_list"]) {
    for (const Field& node : table["node_list"].items()) {
      for (const Field& rank : node["ranks"].items()) {
        all.push_back({rank["rank_id"], rank["device_id"], node["node_addr"], node["node_addr"],
                       rank["port"]});
      }
    }
  } else if (table["group_list"]) {
    for (const Field& group : table["group_list"].items()) {
      for (const Field& instance : group["instance_list"].items()) {
        for (const Field& device : instance["devices"].items()) {
          all.push_back({instance["rank_id"].either(device["rank_id"]), device["device_id"],
                         instance["server_id"], instance["host_ip"], device["host_port"]});
        }
      }
    }
  } else {
    table.refuse("has no server_list, node_list or group_list");
  }
  return all;
}

/// The ranks in order.
std::vector<const Listed*> order_ranks(const std::vector<Listed>& all, bool ids_optional) {
  std::vector<const Listed*> ordered(all.size());
  if (ids_optional &&
      std::ranges::none_of(all, [](const Listed& entry) { return bool{entry.rank}; })) {
    std::ranges::transform(all, ordered.begin(), [](const Listed& entry) { return &entry; });
    const auto place = [](const Listed* entry) {
      return std::pair(entry->host.text(), entry->device.number(INT32_MAX));
    };
    std::ranges::stable_sort(ordered, {}, place);
    const auto twice = std::ranges::adjacent_find(ordered, {}, place);
    if (twice != ordered.end()) twice[1]->device.refuse_number("appears twice on its server");
    return ordered;
  }
  for (const Listed& entry : all) {
    const int rank = entry.rank.number(INT32_MAX);
    if (rank >= all.size()) {
      entry.rank.refuse_number(fmt::format("is out of range: the table's {} ranks must be 0 to {}",
                                           all.size(), all.size() - 1));
    }
    if (std::exchange(ordered[rank], &entry) != nullptr) entry.rank.refuse_number("appears twice");
  }
  return ordered;
}

bool is_ip_address(const std::string& text) {
  in6_addr bytes{};
  return inet_pton(AF_INET, text.c_str(), &bytes) == 1 ||
         inet_pton(AF_INET6, text.c_str(), &bytes) == 1;
}

json parse_json(std::string_view text, const std::string& name) try {
  if (text.size() > kMaxBytes)
    bad_input("{}: a rank table has at most {} MiB", name, kMaxBytes / kMiB);
  if (text.starts_with("\xff\xfe") || text.starts_with("\xfe\xff"))
    bad_input("{}: it is UTF-16; save it as UTF-8", name);
  // This pass keeps nothing: with a callback, keeping a list of objects takes quadratic time.
  int containers = 0;
  const auto limit = [&](int depth, json::parse_event_t event, json&) {
    if (depth > kMaxDepth) bad_input("{}: it nests deeper than {} levels", name, kMaxDepth);
    const bool opens =
        event == json::parse_event_t::object_start || event == json::parse_event_t::array_start;
    if (opens && ++containers > kMaxContainers)
      bad_input("{}: it has more than {} objects and lists", name, kMaxContainers);
    return false;
  };
  std::ignore = json::parse(text, limit, /*allow_exceptions=*/true, /*ignore_comments=*/true);
  return json::parse(text, nullptr, /*allow_exceptions=*/true, /*ignore_comments=*/true);
} catch (const json::exception& error) {
  const std::string_view why = error.what();
  bad_input("{}: {}", name, why.substr(why.find("] ") + 2, 300));
}

}  // namespace

RankTable parse_rank_table(std::string_view text, const std::string& name) {
  const json document = parse_json(text, name);
  const Field root(&document, "", name);
  if (const Field version = root["version"]; version && !version.text().starts_with('1')) {
    version.refuse(version.text().starts_with('2')
                       ? "holds only Ascend fabric addresses and no hosts, so Shoal cannot use it"
                       : "is not a version that Shoal knows: it reads 1.0, 1.1 and 1.2");
  }
  if (const Field status = root["status"];
      status && strcasecmp(status.text().c_str(), "completed") != 0) {
    return {.unfinished = json(status.text()).dump()};
  }

  const std::vector<Listed> all = list_ranks(root);
  if (all.empty() || all.size() > kMaxRanks)
    bad_input("{}: it lists {} ranks, but a job has 1 to {}", name, all.size(), kMaxRanks);
  const std::vector<const Listed*> ordered =
      order_ranks(all, !root["server_list"] && !root["node_list"]);
  RankTable table{.job = root["collective_id"] ? root["collective_id"].text() : ""};
  for (const Listed* entry : ordered) {
    table.ranks.push_back({entry->host.text(), entry->device.optional_number(INT32_MAX)});
    table.job += fmt::format("\n{} {}", entry->host.text(), table.ranks.back().device.value_or(-1));
  }
  // A server_id may be any text, so it is never looked up; a device_ip is no host's address.
  const Listed& first = *ordered[0];
  if (const Field address = root["master_ip"].either(first.address)) {
    table.address = address.text();
  } else if (is_ip_address(first.host.text())) {
    table.address = first.host.text();
  }
  table.missing_field = first.address.path();
  table.port = root["master_port"].either(first.port).optional_number(UINT16_MAX);
  return table;
}

RankTable load_rank_table(const std::string& source, const Options& options) {
  const std::string_view start =
      trimmed(std::string_view(source).substr(source.starts_with("\xef\xbb\xbf") ? 3 : 0));
  if (start.starts_with('{') || (start.starts_with("//") && start.find('\n') != start.npos)) {
    RankTable table = parse_rank_table(source, "the rank table");
    if (table.unfinished.empty()) return table;
    bad_input("the rank table: its status is {}, not \"completed\"", table.unfinished);
  }
  const Patience patience(options);
  for (RankTable table;;) {
    std::ifstream file(source, std::ios::binary);
    std::string text;
    for (char block[65536];
         text.size() <= kMaxBytes && file.read(block, sizeof(block)).gcount() > 0;) {
      text.append(block, file.gcount());
    }
    try {
      if (!file.is_open() || file.bad())
        bad_input("cannot read the rank table {}: {}", source, std::strerror(errno));
      table = parse_rank_table(text, source);
      if (table.unfinished.empty()) return table;
    } catch (const Error&) {
      // Its writer may be half-way through it.
      if (table.unfinished.empty() || json::accept(text, true) || !patience.wait()) throw;
      continue;
    }
    if (!patience.wait()) {
      bad_input("{}: timed out: its status is still {}, not \"completed\", after {:g} s", source,
                table.unfinished, patience.timeout_s());
    }
  }
}

}  // namespace shoal::comm
