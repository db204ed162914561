# A process has one engine: a command holds its own, and libraries share libshoal_comm.so.
set(shoal_engine shoal_base $<IF:${shoal_is_executable},shoal_comm,shoal_comm_shared>)

shoal_layer(workers workers.cc)
target_link_libraries(shoal_workers PRIVATE hwy::hwy gomp)

add_subdirectory(cpu)
add_subdirectory(ffi)

shoal_layer(runtime collectives.cc command_buffer.cc instance.cc observers.cc peers.cc
  sized_messages.cc)
target_link_libraries(shoal_runtime PUBLIC ${shoal_engine} PRIVATE shoal_workers nlohmann_json::nlohmann_json)
if(SHOAL_CUDA)
  shoal_layer(cuda_runtime cuda/communication.cc cuda/fft.cc cuda/gemm.cc cuda/instance.cc
    cuda/resources.cc cuda/sequence.cc cuda/solvers.cc cuda/sort.cc cuda/steps.cc)
  shoal_embed_ptx(shoal_cuda_runtime shoal_support_kernels cuda/support_kernels.cu)
  shoal_embed_ptx(shoal_cuda_runtime shoal_sort_kernels cuda/sort_kernels.cu)
  target_link_libraries(shoal_cuda_runtime PRIVATE shoal_cuda_driver shoal_runtime)
endif()
