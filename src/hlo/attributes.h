// The attributes that can change what an instruction computes, under HLO's own names.
#pragma once

#include <map>
#include <string>
#include <string_view>
#include <variant>
#include <vector>

#include "base/rank_lists.h"
#include "hlo/shape.h"

namespace shoal::hlo {

/// Groups of ranks, or source-target pairs.
using Groups = std::vector<Dims>;

struct SliceDim {
  int64_t start = 0, limit = 0, stride = 1;
  bool operator==(const SliceDim&) const = default;
};

struct PadDim {
  int64_t low = 0, high = 0, interior = 0;
  bool operator==(const PadDim&) const = default;
};

struct WindowDim {
  int64_t size = 1, stride = 1, pad_low = 0, pad_high = 0;
  int64_t lhs_dilation = 1, rhs_dilation = 1, reversed = 0;
  bool operator==(const WindowDim&) const = default;
};

/// `b01f_01io->b01f`. Each list gives the dimension numbers of: batch, feature, then the spatial
/// dimensions; for the kernel: output feature, input feature, then the spatial dimensions.
struct ConvLabels {
  Dims input, kernel, output;
  bool operator==(const ConvLabels&) const = default;
};

/// A result that shares its buffer with an operand. Paths index into nested tuples.
struct Alias {
  Dims output_path;
  int64_t operand = 0;
  Dims operand_path;
  bool operator==(const Alias&) const = default;
};

/// A bare word such as `LT`, or a braced text such as JSON, kept as it was written.
struct Verbatim {
  std::string text;
  bool operator==(const Verbatim&) const = default;
  bool operator==(std::string_view other) const { return text == other; }
};

using Slice = std::vector<SliceDim>;
using Padding = std::vector<PadDim>;
using Window = std::vector<WindowDim>;
using Aliases = std::vector<Alias>;
using Shapes = std::vector<Shape>;
using Dictionary = std::map<std::string, std::string, std::less<>>;

using AttributeValue = std::variant<bool, int64_t, Dims, RankLists, std::string, Verbatim, Slice,
                                    Padding, Window, ConvLabels, Aliases, Shapes, Dictionary>;

/// The alternative that holds a T.
template <typename T>
using Held = std::conditional_t<std::is_same_v<T, Groups>, RankLists, T>;

struct Attribute {
  std::string_view name;
  AttributeValue value;
  bool operator==(const Attribute&) const = default;
};

template <typename T>
struct Key {
  std::string_view name;
  Attribute operator()(T value) const {
    return {name, AttributeValue(std::in_place_type<Held<T>>, std::move(value))};
  }
};

// clang-format off
#define SHOAL_ATTRIBUTES(X) \
  X(kAlgorithm, "algorithm", Verbatim) \
  X(kApiVersion, "api_version", Verbatim) \
  X(kBackendConfig, "backend_config", Verbatim) /* Without its quotes, if it had any. */ \
  X(kBatchGroupCount, "batch_group_count", int64_t) \
  X(kChannelId, "channel_id", int64_t) \
  X(kCollapsedSliceDims, "collapsed_slice_dims", Dims) \
  X(kComparisonType, "type", Verbatim) \
  X(kCustomCallTarget, "custom_call_target", std::string) \
  X(kDelta, "delta", int64_t) \
  X(kDimLabels, "dim_labels", ConvLabels) \
  X(kDimensions, "dimensions", Dims) \
  X(kDirection, "direction", Verbatim) \
  X(kDistribution, "distribution", Verbatim) \
  X(kDynamicSliceSizes, "dynamic_slice_sizes", Dims) \
  X(kExponentBits, "exponent_bits", int64_t) \
  X(kFeatureGroupCount, "feature_group_count", int64_t) \
  X(kFftLength, "fft_length", Dims) \
  X(kFftType, "fft_type", Verbatim) \
  X(kFrontendAttributes, "frontend_attributes", Dictionary) \
  X(kGroup, "group", std::string) /* Shoal's own: the name that replaces replica_groups at load. */ \
  X(kHasSideEffect, "custom_call_has_side_effect", bool) \
  X(kIndex, "index", int64_t) /* Also a parameter's number. */ \
  X(kIndexVectorDim, "index_vector_dim", int64_t) \
  X(kInputBatchingDims, "input_batching_dims", Dims) \
  X(kInsertedWindowDims, "inserted_window_dims", Dims) \
  X(kIotaDimension, "iota_dimension", int64_t) \
  X(kIsHostTransfer, "is_host_transfer", bool) \
  X(kIsStable, "is_stable", bool) \
  X(kK, "k", int64_t) \
  X(kKind, "kind", Verbatim) \
  X(kLargest, "largest", bool) \
  X(kLeftSide, "left_side", bool) \
  X(kLhsBatchDims, "lhs_batch_dims", Dims) \
  X(kLhsContractingDims, "lhs_contracting_dims", Dims) \
  X(kLhsRaggedDims, "lhs_ragged_dims", Dims) \
  X(kLower, "lower", bool) \
  X(kMantissaBits, "mantissa_bits", int64_t) \
  X(kOffsetDims, "offset_dims", Dims) \
  X(kOneSided, "one_sided", bool) /* Shoal's own, for "backend":"NVSHMEM". */ \
  X(kOperandBatchingDims, "operand_batching_dims", Dims) \
  X(kOperandLayouts, "operand_layout_constraints", Shapes) \
  X(kOutputAliases, "output_to_operand_aliasing", Aliases) \
  X(kPadding, "padding", Padding) \
  X(kReplicaGroups, "replica_groups", Groups) \
  X(kRhsBatchDims, "rhs_batch_dims", Dims) \
  X(kRhsContractingDims, "rhs_contracting_dims", Dims) \
  X(kRhsGroupDims, "rhs_group_dims", Dims) \
  X(kRoot, "root", int64_t) /* Shoal's own. It makes an all-reduce a reduce. */ \
  X(kScatterDimsToOperandDims, "scatter_dims_to_operand_dims", Dims) \
  X(kScatterIndicesBatchingDims, "scatter_indices_batching_dims", Dims) \
  X(kSharding, "sharding", Verbatim) \
  X(kSignature, "signature", Shapes) /* Shoal's own: a custom call's operands and result, with their tuples and tokens. */ \
  X(kSlice, "slice", Slice) \
  X(kSliceSizes, "slice_sizes", Dims) \
  X(kSourceTargetPairs, "source_target_pairs", Groups) \
  X(kStartIndexMap, "start_index_map", Dims) \
  X(kStartIndicesBatchingDims, "start_indices_batching_dims", Dims) \
  X(kTag, "tag", int64_t) /* Shoal's own. */ \
  X(kTransposeA, "transpose_a", Verbatim) \
  X(kTripCount, "trip_count", int64_t) /* Shoal's own, on a while. */ \
  X(kUnitDiagonal, "unit_diagonal", bool) \
  X(kUpdateWindowDims, "update_window_dims", Dims) \
  X(kUseGlobalDeviceIds, "use_global_device_ids", bool) \
  X(kValidExecutions, "valid_executions", Groups) /* Shoal's own: a range per pair. */ \
  X(kWindow, "window", Window)
// clang-format on

namespace attr {
#define SHOAL_KEY(key, name, Type) inline constexpr Key<Type> key{name};
SHOAL_ATTRIBUTES(SHOAL_KEY)
#undef SHOAL_KEY
}  // namespace attr

/// Sorted by name, so that equal sets compare equal.
class Attributes {
 public:
  Attributes() = default;
  Attributes(std::initializer_list<Attribute> attributes);

  /// The value, or an empty one (false, 0) where it is absent.
  template <typename T>
  const T& get(Key<T> key) const {
    static const T absent{};
    const AttributeValue* value = find(key.name);
    if (value == nullptr) return absent;
    return std::get<Held<T>>(*value);
  }
  template <typename T>
  T get_or(Key<T> key, const std::type_identity_t<T>& absent) const {
    return has(key) ? get(key) : absent;
  }
  template <typename T>
  bool has(Key<T> key) const {
    return find(key.name) != nullptr;
  }

  void set(Attribute attribute);
  void erase(std::string_view name);
  const std::vector<Attribute>& all() const { return attributes_; }
  bool operator==(const Attributes& other) const;

 private:
  const AttributeValue* find(std::string_view name) const;

  std::vector<Attribute> attributes_;
};

}  // namespace shoal::hlo
