#include "comm/bootstrap/launchers.h"

#include <sodium.h>

#include <algorithm>
#include <cstdlib>

#include "base/fail.h"
#include "base/parse_number.h"
#include "comm/bootstrap/meeting.h"
#include "comm/bootstrap/rank_table.h"

namespace shoal::comm {
namespace {

using Way = Invitation::Way;

/// Empty if it is not set.
std::string variable(const char* name) {
  const char* text = name != nullptr ? std::getenv(name) : nullptr;
  return text != nullptr ? text : "";
}

std::optional<int> number_in(const char* name) {
  std::string text = variable(name);
  if (text.empty()) return std::nullopt;
  std::erase_if(text, isspace);
  int number = 0;
  if (!parse_number(text, number)) bad_input("{} is \"{}\", not a number", name, variable(name));
  return number;
}

/// The variables of a launcher that only numbers its processes.
struct Launcher {
  const char* sign;
  const char* rank;
  const char* size;
  const char* local_size;  ///< Equal to the size on one host.
  const char* job[3];      ///< With none, the processes have one parent.
  const char* advice;
};

constexpr Launcher kLaunchers[] = {
    {"MASTER_PORT",
     "RANK",
     "WORLD_SIZE",
     "LOCAL_WORLD_SIZE",
     {"MASTER_PORT", "TORCHELASTIC_RUN_ID", "TORCHELASTIC_RESTART_COUNT"},
     ""},
    {"MPI_LOCALNRANKS", "PMI_RANK", "PMI_SIZE", "MPI_LOCALNRANKS", {}, ""},
    {"SLURM_STEP_NUM_TASKS",
     "SLURM_PROCID",
     "SLURM_STEP_NUM_TASKS",
     "SLURM_STEP_TASKS_PER_NODE",
     {"SLURM_JOB_ID", "SLURM_STEP_ID"},
     ", or use srun --mpi=pmix"},
};

/// A single process is no job: that is how an interactive shell on a cluster looks.
const Launcher* find_launcher() {
  const auto* found = std::ranges::find_if(kLaunchers, [](const Launcher& launcher) {
    const std::string size = variable(launcher.size);
    return !variable(launcher.sign).empty() && !variable(launcher.rank).empty() && !size.empty() &&
           size != "1";
  });
  return found != std::end(kLaunchers) ? found : nullptr;
}

std::string table_source(const Options& options) {
  return !options.rank_table.empty() ? options.rank_table : variable("RANK_TABLE_FILE");
}

std::string coordinator_address(const Options& options) {
  return !options.coordinator.empty() ? options.coordinator : variable("SHOAL_COORDINATOR");
}

std::optional<int> first_number(std::optional<int> given,
                                std::initializer_list<const char*> names) {
  for (const char* name : names) {
    if (!given) given = number_in(name);
  }
  return given;
}

/// Names are visible to every user of the host, so this hides the token.
std::string meeting_name(const std::string& common) {
  const std::string text = common + '\n' + variable("SHOAL_TOKEN");
  unsigned char digest[crypto_hash_sha256_BYTES];
  crypto_hash_sha256(digest, reinterpret_cast<const unsigned char*>(text.data()), text.size());
  char name[17];
  return sodium_bin2hex(name, sizeof(name), digest, sizeof(name) / 2);
}

std::string with_port(const std::string& host, int port) {
  return host.find(':') != host.npos ? fmt::format("[{}]:{}", host, port)
                                     : fmt::format("{}:{}", host, port);
}

Invitation from_table(const Options& options, Invitation invitation, std::optional<int> rank) {
  const RankTable table = load_rank_table(table_source(options), options);
  invitation.size = static_cast<int>(table.ranks.size());
  if (!rank)
    bad_input("with a rank table, each process needs its rank: give --rank, or set RANK_ID");
  if (*rank < 0 || *rank >= invitation.size)
    bad_input("there is no rank {} in the table, which has {}", *rank, invitation.size);
  invitation.rank = *rank;
  invitation.host = table.ranks[*rank].host;
  invitation.coordinator.job = table.job;
  if (!invitation.coordinator.address.empty()) return invitation;
  if (std::ranges::count(table.ranks, invitation.host, &RankTable::Entry::host) ==
      invitation.size) {
    return {Way::kMeeting, *rank, invitation.size,
            meeting_name(fmt::format("{} {}", table.job, table.port.value_or(0)))};
  }
  if (table.address.empty()) {
    bad_input(
        "the rank table has no address for rank 0's host, \"{}\": add {}, or give --coordinator "
        "HOST:PORT or SHOAL_COORDINATOR",
        table.ranks[0].host, table.missing_field);
  }
  invitation.coordinator.address =
      with_port(table.address, table.port.value_or(kDefaultCoordinatorPort));
  return invitation;
}

Invitation from_launcher(const Launcher& launcher, Invitation invitation) {
  invitation.rank = *number_in(launcher.rank);
  invitation.size = *number_in(launcher.size);
  std::string& job = invitation.coordinator.job;
  for (const char* name : launcher.job) job += variable(name) + '\n';
  if (variable(launcher.local_size) == variable(launcher.size)) {
    if (launcher.job[0] == nullptr) job = std::to_string(getppid());
    return {Way::kMeeting, invitation.rank, invitation.size, meeting_name(job)};
  }
  if (&launcher != kLaunchers || variable("MASTER_ADDR").empty()) {
    bad_input(
        "a job on several hosts needs an address: set SHOAL_COORDINATOR to rank 0's HOST:PORT{}",
        launcher.advice);
  }
  // torchrun's own store has the port itself.
  invitation.coordinator.address =
      with_port(variable("MASTER_ADDR"), *number_in("MASTER_PORT") + 1);
  return invitation;
}

Invitation choose(const Options& options) {
  Invitation invitation{.way = Way::kCoordinator,
                        .coordinator = {coordinator_address(options), 0, variable("SHOAL_TOKEN")}};
  const Launcher* launcher = find_launcher();
  const bool asked = options.rank || !options.rank_table.empty() || !options.coordinator.empty();
  if (!asked && !variable(kJobVariable).empty()) {
    return {Way::kLauncher, number_in(kRankVariable).value_or(-1),
            number_in(kSizeVariable).value_or(0), variable(kJobVariable)};
  }
  const auto rank = [&] {
    return first_number(
        options.rank, {"RANK_ID", kRankVariable, launcher ? launcher->rank : nullptr, "PMIX_RANK"});
  };
  if (!table_source(options).empty()) return from_table(options, invitation, rank());
  if (!invitation.coordinator.address.empty()) {
    const std::optional size = first_number(
        options.size, {kSizeVariable, launcher ? launcher->size : nullptr, "OMPI_COMM_WORLD_SIZE"});
    if (!rank() || !size) {
      bad_input(
          "with a coordinator, each process needs its rank and the number of ranks: give --rank "
          "and -n, or set {} and {}",
          kRankVariable, kSizeVariable);
    }
    invitation.rank = *rank();
    invitation.size = *size;
    return invitation;
  }
  if (options.rank)
    bad_input(
        "a rank needs its job: give --coordinator HOST:PORT or --rank-table FILE with --rank");
  // torchrun may itself run under mpirun or srun, and the innermost launcher counts.
  if (launcher != kLaunchers && !variable("PMIX_NAMESPACE").empty()) return {Way::kPmix};
  return launcher != nullptr ? from_launcher(*launcher, invitation) : Invitation();
}

}  // namespace

bool is_invited(const Options& options) {
  return options.rank || !table_source(options).empty() || !coordinator_address(options).empty() ||
         !variable(kJobVariable).empty() || !variable("PMIX_NAMESPACE").empty() ||
         find_launcher() != nullptr;
}

Invitation read_invitation(const Options& options) {
  Invitation invitation = choose(options);
  invitation.coordinator.size = invitation.size;
  return invitation;
}

}  // namespace shoal::comm
