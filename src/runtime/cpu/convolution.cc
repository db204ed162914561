#include "runtime/cpu/convolution.h"

#include <dnnl.hpp>

#include "runtime/workers.h"

namespace shoal::runtime {
namespace {

using Memory = dnnl::memory;
using Forward = dnnl::convolution_forward;

constexpr auto kF32 = Memory::data_type::f32;

/// oneDNN lists dimensions in an order of its own, whatever their order in memory.
Memory::desc describe(const Dims& dims, const Dims& listed_order) {
  return {pick(dims, listed_order), kF32, pick(row_major_strides(dims), listed_order)};
}

Memory::desc describe_activations(const Dims& dims) {
  const int64_t last = std::ssize(dims) - 1;
  return describe(dims, joined({0, last}, sequence(1, last)));
}

/// Listed as [groups,] output features, input features, spatial dimensions.
Memory::desc describe_kernel(const ConvolutionSpec& spec) {
  const int64_t spatial = std::ssize(spec.strides);
  const int64_t groups = spec.input.back() / spec.kernel[spatial];
  if (groups == 1)
    return describe(spec.kernel, joined({spatial + 1, spatial}, sequence(0, spatial)));
  Dims dims = spec.kernel;
  dims.back() = groups;
  dims.push_back(spec.kernel.back() / groups);
  return describe(dims, joined({spatial + 1, spatial + 2, spatial}, sequence(0, spatial)));
}

Forward::primitive_desc plan(const ConvolutionSpec& spec, const dnnl::engine& engine) {
  Dims gaps = spec.dilations;
  for (int64_t& gap : gaps) --gap;
  dnnl::primitive_attr attributes;
  attributes.set_scratchpad_mode(dnnl::scratchpad_mode::user);
  const auto with_arguments = [&](const auto& make) {
    const Memory::desc given = describe_kernel(spec);
#if DNNL_VERSION_MAJOR >= 3
    const Memory::desc kernel(given.get_dims(), kF32, Memory::format_tag::any);
#else
    const Memory::desc kernel(given.dims(), kF32, Memory::format_tag::any);
#endif
    return make(dnnl::prop_kind::forward_inference, dnnl::algorithm::convolution_direct,
                describe_activations(spec.input), kernel, describe_activations(spec.output),
                spec.strides, gaps, spec.pad_low, spec.pad_high);
  };
  return with_arguments([&](const auto&... arguments) {
#if DNNL_VERSION_MAJOR >= 3
    return Forward::primitive_desc(engine, arguments..., attributes);
#else
    return Forward::primitive_desc(Forward::desc(arguments...), attributes, engine);
#endif
  });
}

}  // namespace

Loader convolution(const ConvolutionSpec& spec) {
  return [spec](Rank& rank) -> Command {
    const LibraryThreads planning(rank.threads);  // The plan depends on it.
    const dnnl::engine engine(dnnl::engine::kind::cpu, 0);
    const Forward::primitive_desc planned = plan(spec, engine);
    const auto unbound = [&](const Memory::desc& desc) { return Memory(desc, engine, nullptr); };
    const Memory kernel = unbound(describe_kernel(spec));
    const Memory packed = unbound(planned.weights_desc());
    const int64_t packed_bytes = round_up(planned.weights_desc().get_size(), 64);
    const size_t scratch_bytes = packed_bytes + planned.scratchpad_desc().get_size();
    using Arguments = std::unordered_map<int, Memory>;
    const Arguments to_pack{{DNNL_ARG_FROM, kernel}, {DNNL_ARG_TO, packed}};
    const Arguments to_convolve{{DNNL_ARG_SRC, unbound(planned.src_desc())},
                                {DNNL_ARG_WEIGHTS, packed},
                                {DNNL_ARG_DST, unbound(planned.dst_desc())},
                                {DNNL_ARG_SCRATCHPAD, unbound(planned.scratchpad_desc())}};
    return [=, stream = dnnl::stream(engine), pack = dnnl::reorder(kernel, packed),
            convolve = Forward(planned), threads = rank.threads](void* const* buffers) {
      const LibraryThreads team(threads);
      std::byte* scratch = thread_scratch(scratch_bytes);
      kernel.set_data_handle(buffers[1]);
      packed.set_data_handle(scratch);
      to_convolve.at(DNNL_ARG_SRC).set_data_handle(buffers[0]);
      to_convolve.at(DNNL_ARG_DST).set_data_handle(buffers[2]);
      to_convolve.at(DNNL_ARG_SCRATCHPAD).set_data_handle(scratch + packed_bytes);
      pack.execute(stream, to_pack);
      convolve.execute(stream, to_convolve);
    };
  };
}

}  // namespace shoal::runtime
