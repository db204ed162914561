# LLVM's CMake package would also demand every library that any of its tools uses.
function(llvm_config variable)
  execute_process(COMMAND ${LLVM_CONFIG} --link-static ${ARGN}
    OUTPUT_VARIABLE output OUTPUT_STRIP_TRAILING_WHITESPACE COMMAND_ERROR_IS_FATAL ANY)
  separate_arguments(output)
  set(${variable} ${output} PARENT_SCOPE)
endfunction()
llvm_config(llvm_headers --includedir)
set(llvm_components nativecodegen runtimedyld executionengine)

shoal_layer(codegen
  addressing.cc backend.cc complex_math.cc element.cc elementwise.cc emitter.cc ir.cc math.cc
  reduction.cc scatter.cc cpu/blocks.cc cpu/compound.cc cpu/dot.cc cpu/jit.cc cpu/kernel.cc
  cpu/loop_nests.cc cpu/odd_vectors.cc cuda/kernel.cc)
if(SHOAL_CUDA)
  list(APPEND llvm_components nvptxcodegen bitreader linker)
  target_sources(shoal_codegen PRIVATE cuda/ptx.cc)
  find_file(LIBDEVICE libdevice.10.bc HINTS ${CUDAToolkit_BIN_DIR}/../nvvm/libdevice REQUIRED)
  shoal_embed_file(shoal_codegen shoal_libdevice ${LIBDEVICE})
endif()
llvm_config(llvm_libraries --libfiles ${llvm_components})
target_include_directories(shoal_codegen SYSTEM PRIVATE ${llvm_headers})
target_link_libraries(shoal_codegen PUBLIC shoal_hlo PRIVATE ${llvm_libraries} z zstd ${CMAKE_DL_LIBS})
# Static and hidden: the shared LLVM is 129 MB, and would share a process with jaxlib's.
target_link_options(shoal_codegen INTERFACE LINKER:--gc-sections
  $<$<NOT:${shoal_is_executable}>:LINKER:--exclude-libs,ALL>)
