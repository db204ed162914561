shoal_layer(base call_attributes.cc dims.cc fail.cc float_codec.cc library.cc random.cc
  rank_lists.cc rows.cc scalar.cc)
shoal_for_each_isa(rows.cc)
target_link_libraries(shoal_base PUBLIC fmt::fmt ${CMAKE_DL_LIBS} PRIVATE hwy::hwy)

if(SHOAL_CUDA)
  shoal_layer(cuda_driver cuda_driver.cc)
  target_include_directories(shoal_cuda_driver SYSTEM PUBLIC ${CUDAToolkit_INCLUDE_DIRS})
  target_link_libraries(shoal_cuda_driver PUBLIC shoal_base ${CMAKE_DL_LIBS})
endif()
