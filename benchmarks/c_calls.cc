// Times collectives through the C and the C++ API in turn, for interfaces.py:
// shoal launch -n 2 -- c_calls BYTES OP...
#include <fmt/core.h>

#include "cli/collective_timing.h"
#include "comm/api/c_handles.h"

namespace shoal {
namespace {

class TimedC final : public cli::TimedLibrary {
 public:
  TimedC(shoal_comm* handle, cli::TimedShoal& shoal) : handle_(handle), shoal_(shoal) {}

  int rank() const override { return shoal_rank(handle_); }
  int size() const override { return shoal_size(handle_); }
  std::shared_ptr<void> allocate(size_t bytes) override { return shoal_.allocate(bytes); }
  double largest(double value) override { return shoal_.largest(value); }

  void run(const Call& call) override {
    const shoal_call same{.struct_bytes = sizeof(shoal_call),
                          .operation = static_cast<shoal_operation>(call.operation),
                          .type = static_cast<shoal_type>(call.type),
                          .input = call.input,
                          .output = call.output,
                          .count = call.count,
                          .source = call.source,
                          .target = call.target};
    if (shoal_run(handle_, &same) != SHOAL_OK) throw std::runtime_error(shoal_last_error());
  }

 private:
  shoal_comm* handle_;
  cli::TimedShoal& shoal_;
};

}  // namespace
}  // namespace shoal

int main(int argc, char** argv) {
  using namespace shoal;
  shoal_comm* handle = nullptr;
  if (argc < 3 || shoal_init(nullptr, &handle) != SHOAL_OK) return 2;
  cli::TimedShoal cpp(*handle->world, /*own_buffers=*/false);
  TimedC c(handle, cpp);
  for (const char* op : std::span(argv + 2, argv + argc)) {
    const auto times = time_collective(std::array<cli::TimedLibrary*, 2>{&cpp, &c}, op,
                                       std::stoull(argv[1]), ElementType::kF32, 0.05);
    if (c.rank() == 0) fmt::print("{} {}\n", times[0].median_us, times[1].median_us);
  }
  shoal_destroy(handle);
}
