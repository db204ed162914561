// Collectives between the ranks of a job. docs/collectives.md is the manual.
//
// Failures throw shoal::Error. A bad argument leaves the job usable; anything else fails the job,
// and every later call on every rank repeats the first cause.
#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "shoal/element_type.h"
#include "shoal/error.h"

#pragma GCC visibility push(default)

namespace shoal {

namespace comm {
class Engine;
class Lane;
class Region;
struct Pending;
}  // namespace comm

/// The values are part of the C ABI: add new ones at the end. With N members, the comments give
/// the elements of input -> output.
enum class Operation : uint8_t {
  kBarrier,
  kAllReduce,       ///< count -> count.
  kReduce,          ///< count -> count on `root`.
  kBroadcast,       ///< count on `root` -> count.
  kGather,          ///< count -> N x count on `root`.
  kScatter,         ///< N x count on `root` -> count.
  kAllGather,       ///< count -> N x count.
  kReduceScatter,   ///< N x count -> count.
  kAllToAll,        ///< N x count -> N x count.
  kAllGatherV,      ///< recv.counts[rank] -> the blocks of `recv`.
  kReduceScatterV,  ///< The blocks of `send` -> send.counts[rank].
  kAllToAllV,       ///< The blocks of `send` -> the blocks of `recv`.
  kAllToAllMatrix,  ///< send.counts[i x N + j] elements go from i to j; both buffers are dense.
  /// HLO's ragged-all-to-all, with K blocks per member: block j x K + k of `send` goes to member j,
  /// at this rank's recv.offsets[j x K + k] in *j's* output. recv.counts[i x K + k] is the size
  /// that this rank expects of member i's k-th block. The rest of the output is left alone.
  kRaggedAllToAll,
  /// count to `target` and count from `source`; either may be kNoRank or this rank. Every member
  /// makes the call, and waits for those two alone.
  kPermute,
  kSend,  ///< count to `target`. Matches in issue order per (group, sender, receiver, tag).
  kRecv,  ///< count from `source`, which may be kAnyRank.
};

/// On pred, sum and max are or; product and min are and. Integers wrap. Min and max propagate NaN.
/// Floats under 32 bits accumulate in f32 and round once. Average is for floats and complex types.
enum class Reduction : uint8_t { kSum, kProduct, kMin, kMax, kAverage, kAnd, kOr, kXor, kCustom };

/// Reduction::kCustom: out[i] = f(a[i], b[i]), where `a` stands for the lower positions. `out` may
/// be `a` or `b`. Pointers are only as aligned as the callers' buffers. A function that does not
/// want the context may ignore it.
struct CustomReduction {
  void (*combine)(const void* a, const void* b, void* out, size_t count, void* context) = nullptr;
  void* context = nullptr;
};

/// Called for each piece of a reduction's output, in elements, once the piece is final and no peer
/// will read it. The pieces cover the output once, in no set order. It must not call Shoal.
struct PieceHook {
  void (*ready)(void* context, size_t first, size_t count) = nullptr;
  void* context = nullptr;
};

/// One of several operands of a call.
struct Tensor {
  const void* input = nullptr;
  void* output = nullptr;
  size_t count = 0;
  ElementType type = ElementType::kF32;
};

/// How a buffer divides among the members, in rows of `Call::row` elements.
struct Blocks {
  std::span<const int64_t> counts;
  std::span<const int64_t> offsets;  ///< Empty: no gaps. They may span allocations.
  int64_t limit = INT64_MAX;         ///< Rows in the buffer. A block that passes it is an error.
};

/// What a receive found.
struct Envelope {
  int source = 0;
  size_t count = 0;
  ElementType type = ElementType::kF32;
};

inline constexpr int kNoRank = -1;
inline constexpr int kAnyRank = -2;

/// Any call, as plain data. Ranks are positions in the group. Everything that it points to must
/// stay as it is until the call ends. A call works in place if its input and output start at one
/// address, or if the smaller is this rank's block of the larger; any other overlap is an error.
struct Call {
  Operation operation = Operation::kBarrier;
  const void* input = nullptr;
  void* output = nullptr;
  size_t count = 0;
  ElementType type = ElementType::kF32;
  Reduction reduction = Reduction::kSum;
  int root = 0;
  int source = kNoRank;
  int target = kNoRank;
  int64_t tag = 0;
  /// If not empty, these replace the four fields from `input` to `type`, and small ones travel
  /// together. For the operations from kAllReduce to kAllToAll, and kPermute.
  std::span<const Tensor> tensors;
  Blocks send;
  Blocks recv;
  size_t row = 1;
  /// For kRecv: if set, `count` is only an upper bound, and this gets the true size.
  Envelope* received = nullptr;
  CustomReduction custom;
  PieceHook hook;  ///< For all-reduce and reduce-scatter, without `tensors`.
};

/// A call in flight. It must not outlive its Communicator.
class [[nodiscard]] Request {
 public:
  Request() = default;
  Request(Request&& other) noexcept;
  Request& operator=(Request&& other) noexcept;
  /// Waits. While an exception unwinds the stack it fails the job instead, so nothing blocks.
  ~Request();

  /// Drives all of this rank's calls until this one ends. Does nothing the second time.
  void wait();
  /// Drives all of this rank's calls once; true if this one has ended.
  bool test();

 private:
  friend class Group;
  explicit Request(comm::Pending* pending) : pending_(pending) {}

  comm::Pending* pending_ = nullptr;
};

/// A zeroed block of the symmetric heap on each member, which the others reach without its help.
/// Offsets are bytes. The memory lives until every member has dropped the window.
class Window {
 public:
  std::span<std::byte> local() const;
  void put(int target, size_t offset, const void* data, size_t bytes) const;
  void get(int source, size_t offset, void* data, size_t bytes) const;
  /// Adds to the uint64_t at `offset`, a multiple of 8. Whoever sees that also sees earlier puts.
  void signal(int target, size_t offset, uint64_t add = 1) const;
  /// Until this rank's uint64_t at `offset` is at least `value`. Errors name `source`.
  void wait(size_t offset, uint64_t value, int source = kAnyRank) const;

 private:
  friend class Group;
  explicit Window(std::shared_ptr<comm::Region> region) : region_(std::move(region)) {}

  std::shared_ptr<comm::Region> region_;
};

/// An ordered set of ranks; copies are the same group. Members must issue its collectives in one
/// order. Different groups, and sends and receives, are independent. Any thread may call.
class Group {
 public:
  int rank() const;
  int size() const;
  const std::string& name() const;
  /// The members' world ranks, by position.
  std::span<const int> ranks() const;
  /// kNoRank for a rank that is no member.
  int position_of(int world_rank) const;

  void run(const Call& call) const;
  /// Copies `call`, posts what it can and returns.
  Request start(const Call& call) const;

  /// Waits for a message that no receive has matched, and describes it without taking it.
  Envelope probe(int source, int64_t tag = 0) const;
  /// Collective. Members of one colour form a group, ordered by key; a negative colour joins none.
  std::optional<Group> split(int color, int key = 0, std::string_view name = {}) const;
  /// Collective. Members may ask for different sizes.
  Window window(size_t bytes) const;

  // Shorthands for run().
  // clang-format off
  void barrier() const { run({}); }
  void all_reduce(const void* input, void* output, size_t count, ElementType type, Reduction reduction = Reduction::kSum) const;
  void reduce(const void* input, void* output, size_t count, ElementType type, int root, Reduction reduction = Reduction::kSum) const;
  void reduce_scatter(const void* input, void* output, size_t count, ElementType type, Reduction reduction = Reduction::kSum) const;
  // clang-format on
  void broadcast(void* data, size_t count, ElementType type, int root) const;
  void gather(const void* input, void* output, size_t count, ElementType type, int root) const;
  void scatter(const void* input, void* output, size_t count, ElementType type, int root) const;
  void all_gather(const void* input, void* output, size_t count, ElementType type) const;
  void all_to_all(const void* input, void* output, size_t count, ElementType type) const;
  void send(const void* input, size_t count, ElementType type, int target, int64_t tag = 0) const;
  void recv(void* output, size_t count, ElementType type, int source, int64_t tag = 0) const;
  /// Receives a message of any size and type.
  std::vector<std::byte> recv(int source, int64_t tag = 0, Envelope* received = nullptr) const;

 private:
  friend class Communicator;
  explicit Group(std::shared_ptr<comm::Lane> lane) : lane_(std::move(lane)) {}

  std::shared_ptr<comm::Lane> lane_;
};

enum class Launch : uint8_t { kThreads, kProcesses };

/// Who drives started calls while their rank is outside Shoal. Every wait drives them all.
enum class Progress : uint8_t {
  kAuto,     ///< kThread given a spare core; else a thread that steps in after a millisecond.
  kThread,   ///< A thread, woken by each start().
  kInWaits,  ///< Nobody.
};

struct Options {
  /// The longest wait without progress. The default is $SHOAL_TIMEOUT, else 300.
  std::optional<double> timeout_s;
  Progress progress = Progress::kAuto;
  /// Long waits call this about 20 times a second, with no lock held; true fails the job.
  std::function<bool()> interrupted;

  // For join(). Each has a variable that stands in for it; see docs/clusters.md.
  std::optional<int> rank;
  std::optional<int> size;
  std::string coordinator;  ///< HOST:PORT, where rank 0 listens during start-up.
  std::string rank_table;   ///< A path, or the JSON itself.
  std::string host;         ///< Ranks that give different names never share memory.

  Launch launch = Launch::kThreads;  ///< For run_ranks().
  bool pin = true;  ///< For run_ranks(): binds each rank to its share of the cores, if it has one.
};

/// A table that all ranks of a job can reach, and that no other job has used.
struct Store {
  std::function<void(const std::string& key, const std::string& value)> set;
  /// Does not wait: gives nothing for a key that is not set yet.
  std::function<std::optional<std::string>(const std::string& key)> get;
};

/// One rank of a job, and the group of all its ranks. Destroying it tells the others that this rank
/// has finished. A forked child cannot use its copy, and destroying that does nothing.
class Communicator : public Group {
 public:
  /// Whether the options, or a launcher's variables, make this process one rank of a job.
  static bool launched(const Options& options = {});
  /// Joins that job. Without one, makes a job of a single rank.
  static Communicator join(const Options& options = {});
  /// For ranks that somebody else has started, in any order. `store` is not used afterwards.
  static Communicator join(const Store& store, int rank, int size, const Options& options = {});
  /// All the ranks of a new job, for threads that the caller runs. Keep them all until every
  /// thread has stopped using its own.
  static std::vector<Communicator> for_threads(int ranks, const Options& options = {});

  explicit Communicator(std::shared_ptr<comm::Engine> engine);
  Communicator(Communicator&&) noexcept = default;
  Communicator& operator=(Communicator&&) = delete;
  ~Communicator();

  /// Called by the members alone, with the same arguments; it waits for nobody. A rank's n-th
  /// group of one name and list is every member's n-th.
  Group group(std::span<const int> world_ranks, std::string_view name = {}) const;

  /// Memory in the symmetric heap, which peers read in place. Not collective. It is resident,
  /// aligned to 64 bytes (to a page from 64 KiB), and lives until free() or the job's end.
  void* allocate(size_t bytes) const;
  void free(void* memory) const;

  /// Ranks with one number share memory. Hosts count from 0, in the order of their first ranks.
  int host_of(int world_rank) const;

  /// This rank's share of the cores; at least 1.
  int cores() const;

  /// The time that this rank has spent waiting for others since this was first called, for
  /// profiles.
  int64_t waited_ns() const;

  /// Ends this rank's share of the work, though it stays for calls with others that have retired,
  /// such as to collect results. Any other rank that waits for it fails as if it had finished.
  void retire() const;
  /// Undoes retire(). No rank may be waiting for this one yet.
  void resume() const;
  /// Whether a wait for that rank would fail, as it has finished or retired.
  bool has_finished(int world_rank) const;

  /// Fails the job on every rank. While an exception unwinds the stack, the reason stands only
  /// until this rank gives another.
  void abort(std::string_view reason, ErrorKind kind = ErrorKind::kBadInput) const;
  /// For a rank that waits outside Shoal: looks for dead ranks, and throws if the job has failed.
  void check() const;
  double timeout_s() const;
  /// Finishes this rank as the destructor would, but keeps its memory. Later calls fail.
  void leave() const;
  /// Replaces Options::timeout_s, also in the waits that are under way.
  void set_timeout(double seconds) const;

 private:
  std::shared_ptr<comm::Engine> engine_;
};

/// Runs `body` on each of `ranks` new threads or forked processes and waits for them all. Throws
/// the first cause of a failure. No thread or child is left, whatever happens.
void run_ranks(int ranks, const std::function<void(Communicator&)>& body,
               const Options& options = {});

/// The bytes that this process and its peers may still take, given the host's and cgroups' limits.
size_t available_memory_bytes();
/// The hardware threads that the calling thread may use, given its CPU set and the cgroups' quota.
int available_cores();

std::string_view name_of(Operation operation);
std::string_view name_of(Reduction reduction);
/// Whether there is a built-in kernel; always true of kCustom.
bool can_reduce(ElementType type, Reduction reduction);

}  // namespace shoal

#pragma GCC visibility pop
