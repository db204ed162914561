pkg_check_modules(sodium REQUIRED IMPORTED_TARGET libsodium)
pkg_check_modules(hwloc REQUIRED IMPORTED_TARGET hwloc)

# Each folder uses only those above it.
shoal_layer(comm
  host/limits.cc host/patience.cc host/placement.cc host/system.cc
  kernels/combine.cc kernels/copy.cc kernels/reduce.cc
  shm/board.cc shm/flag_tree.cc shm/heap.cc shm/job.cc shm/outbox.cc shm/segment.cc
  net/liaison.cc net/sockets.cc net/ucx.cc net/wire.cc
  messages/messenger.cc
  algorithms/collective.cc algorithms/direct.cc algorithms/pipeline.cc algorithms/two_shot.cc
  algorithms/variable.cc
  across/hierarchy.cc across/moves.cc across/reductions.cc across/small.cc
  engine/brief.cc engine/check.cc engine/ending.cc engine/engine.cc engine/goal.cc engine/lane.cc
  engine/progress.cc engine/signature.cc engine/waiting.cc
  bootstrap/children.cc bootstrap/coordinator.cc bootstrap/join.cc bootstrap/launchers.cc
  bootstrap/meeting.cc bootstrap/pmix.cc bootstrap/rank_table.cc bootstrap/roll_call.cc
  bootstrap/run_ranks.cc
  api/c_api.cc api/communicator.cc api/group.cc api/window.cc)
target_link_libraries(shoal_comm PUBLIC shoal_base Threads::Threads
  PRIVATE hwy::hwy nlohmann_json::nlohmann_json PkgConfig::hwloc PkgConfig::sodium)

# UCX and PMIx are loaded at run time, and Asio is all headers.
find_path(UCX_INCLUDE_DIR ucp/api/ucp.h REQUIRED)
find_path(ASIO_INCLUDE_DIR asio/io_context.hpp REQUIRED)

target_include_directories(shoal_comm SYSTEM PRIVATE ${UCX_INCLUDE_DIR} ${ASIO_INCLUDE_DIR})
list(TRANSFORM pmix_INCLUDE_DIRS PREPEND -idirafter)
set_source_files_properties(bootstrap/pmix.cc PROPERTIES COMPILE_OPTIONS "${pmix_INCLUDE_DIRS}")
set_source_files_properties(bootstrap/coordinator.cc bootstrap/rank_table.cc PROPERTIES COMPILE_OPTIONS "-O1;$<$<CXX_COMPILER_ID:GNU>:-Wno-tsan>") # Asio has fences.

target_sources(shoal_comm PRIVATE cuda/c_api.cc)
if(SHOAL_CUDA)
  target_sources(shoal_comm PRIVATE
    cuda/api.cc cuda/device.cc cuda/mailboxes.cc cuda/nccl.cc cuda/nvshmem.cc cuda/peer_kernels.cc
    cuda/peer_memory.cc cuda/peer_streams.cc cuda/plan.cc cuda/rank.cc cuda/site.cc cuda/stepped.cc
    cuda/watchdog.cc)
  shoal_embed_ptx(shoal_comm shoal_collective_kernels cuda/kernels/kernels.cu)
  # The driver's headers stay off the other files, which then compile alike with and without CUDA.
  target_link_libraries(shoal_comm PRIVATE $<LINK_ONLY:shoal_cuda_driver>)
  get_target_property(cuda_sources shoal_comm SOURCES)
  list(FILTER cuda_sources INCLUDE REGEX ^cuda/)
  set_source_files_properties(${cuda_sources} PROPERTIES COMPILE_OPTIONS "${shoal_cuda_includes}")
else()
  target_sources(shoal_comm PRIVATE cuda/absent.cc)
endif()

set_source_files_properties(api/c_api.cc PROPERTIES COMPILE_DEFINITIONS SHOAL_VERSION="${PROJECT_VERSION}")

# libshoal_comm.so, which exports what include/shoal declares and nothing else.
add_library(shoal_comm_shared SHARED $<TARGET_OBJECTS:shoal_comm>)
add_library(Shoal::comm ALIAS shoal_comm_shared)
target_link_libraries(shoal_comm_shared PRIVATE shoal_comm)
target_link_options(shoal_comm_shared PRIVATE LINKER:--no-undefined,-Bsymbolic-functions)
target_include_directories(shoal_comm_shared INTERFACE $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include>)
set_target_properties(shoal_comm_shared PROPERTIES OUTPUT_NAME shoal_comm EXPORT_NAME comm
  VERSION ${PROJECT_VERSION} SOVERSION ${PROJECT_VERSION_MAJOR})

shoal_for_each_isa(kernels/combine.cc kernels/copy.cc)
