shoal_layer(library_passes
  backend_config.cc choose_convolution.cc choose_library_calls.cc expand_ragged_dot.cc expand_rng.cc
  raise_cublas_and_cudnn.cc raise_linear_algebra.cc raise_vendor_calls.cc sort_keys.cc)
target_link_libraries(shoal_library_passes PUBLIC shoal_hlo PRIVATE nlohmann_json::nlohmann_json)

shoal_layer(passes
  check_module.cc combine_collectives.cc debugging.cc drop_dead_state.cc drop_degenerate_collectives.cc eliminate.cc
  exchange.cc expand_graph_operators.cc expand_ops.cc flatten.cc form_reduce_scatters.cc fuse_epilogues.cc fuse_loops.cc
  fuse_scalar_control.cc fuse_slices.cc hoist_invariants.cc lay_out_collectives.cc narrow_updates.cc normalize_dots.cc outline.cc pipeline.cc resolve_bitcasts.cc
  resolve_groups.cc resolve_sizes.cc simplify.cc simplify_loops.cc sizes.cc
  sizes_of_collectives.cc sizes_of_ops.cc split_reductions.cc split_transposed_convolutions.cc
  split_windows.cc)
target_link_libraries(shoal_passes PUBLIC shoal_hlo PRIVATE shoal_library_passes)
