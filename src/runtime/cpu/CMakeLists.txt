find_library(DNNL_LIBRARY dnnl REQUIRED) # Its CMake file also demands OpenCL's headers.
# Debian 12 and Ubuntu 24.04 have pocketfft only as part of gemmi-dev.
find_path(POCKETFFT_INCLUDE_DIR pocketfft_hdronly.h PATH_SUFFIXES gemmi/third_party REQUIRED)

shoal_layer(routines bf16_gemm.cc blas.cc convolution.cc fft.cc fft_lines.cc gemm.cc lapack.cc
  lapack_routines.cc recycling.cc rng_state.cc selection.cc sort.cc)
shoal_for_each_isa(selection.cc)
if(CMAKE_SYSTEM_PROCESSOR STREQUAL x86_64)
  target_sources(shoal_routines PRIVATE fft_lines_avx2.cc)
endif()
target_compile_options(shoal_routines PRIVATE -fopenmp-simd)
target_include_directories(shoal_routines SYSTEM PRIVATE ${POCKETFFT_INCLUDE_DIR})
target_link_libraries(shoal_routines PUBLIC shoal_base
  PRIVATE hwy::hwy hwy::hwy_contrib shoal_workers ${DNNL_LIBRARY} ${CMAKE_DL_LIBS})
