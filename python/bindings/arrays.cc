#include "arrays.h"

#define NPY_NO_DEPRECATED_API NPY_2_0_API_VERSION
#include <fmt/format.h>
#include <nanobind/ndarray.h>
#include <numpy/arrayobject.h>

#include <algorithm>
#include <map>

#include "base/fail.h"
#include "base/huge_pages.h"
#include "result_pool.h"

namespace shoal::python {
namespace {

using Code = nb::dlpack::dtype_code;
using nb::dlpack::dltensor;

struct Spelling {
  ElementType type;
  const char* dtype;  ///< In NumPy or ml_dtypes.
  Code code;
};

// clang-format off
constexpr Spelling kSpellings[] = {
    {ElementType::kPred, "bool", Code::Bool},
    {ElementType::kS2, "int2", Code::Int},
    {ElementType::kS4, "int4", Code::Int},
    {ElementType::kS8, "int8", Code::Int},
    {ElementType::kS16, "int16", Code::Int},
    {ElementType::kS32, "int32", Code::Int},
    {ElementType::kS64, "int64", Code::Int},
    {ElementType::kU2, "uint2", Code::UInt},
    {ElementType::kU4, "uint4", Code::UInt},
    {ElementType::kU8, "uint8", Code::UInt},
    {ElementType::kU16, "uint16", Code::UInt},
    {ElementType::kU32, "uint32", Code::UInt},
    {ElementType::kU64, "uint64", Code::UInt},
    {ElementType::kF16, "float16", Code::Float},
    {ElementType::kBF16, "bfloat16", Code::Bfloat},
    {ElementType::kF32, "float32", Code::Float},
    {ElementType::kF64, "float64", Code::Float},
    {ElementType::kC64, "complex64", Code::Complex},
    {ElementType::kC128, "complex128", Code::Complex},
    {ElementType::kF8E4M3FN, "float8_e4m3fn", Code::Float8_E4M3FN},
    {ElementType::kF8E5M2, "float8_e5m2", Code::Float8_E5M2},
    {ElementType::kF8E4M3FNUZ, "float8_e4m3fnuz", Code::Float8_E4M3FNUZ},
    {ElementType::kF8E5M2FNUZ, "float8_e5m2fnuz", Code::Float8_E5M2FNUZ},
    {ElementType::kF8E4M3B11FNUZ, "float8_e4m3b11fnuz", Code::Float8_E4M3B11FNUZ},
    {ElementType::kF8E8M0FNU, "float8_e8m0fnu", Code::Float8_E8M0FNU},
    {ElementType::kF8E4M3, "float8_e4m3", Code::Float8_E4M3},
    {ElementType::kF8E3M4, "float8_e3m4", Code::Float8_E3M4},
    {ElementType::kF4E2M1FN, "float4_e2m1fn", Code::Float4_E2M1FN},
};
// clang-format on
static_assert(std::size(kSpellings) == std::size(kElementTypes));

/// DLPack's table of C functions. It describes a tensor in 50 ns, where `__dlpack__` needs 2 us.
struct ExchangeApi {
  uint32_t major_version, minor_version;
  void* unused[4];
  int (*describe)(void* object, dltensor* tensor);
};

/// How the objects of one Python type give up their memory.
struct Exporter {
  Library library = Library::kNumpy;
  const ExchangeApi* exchange = nullptr;
};

/// A function of shoal/_arrays.py.
nb::object helper(const char* name) { return nb::module_::import_("shoal._arrays").attr(name); }

const Exporter& exporter_of(nb::handle object) {
  static std::map<PyObject*, Exporter> known;
  const nb::handle type = object.type();
  if (const auto found = known.find(type.ptr()); found != known.end()) return found->second;
  Exporter exporter{static_cast<Library>(nb::cast<int>(helper("library_of")(object)))};
  if (exporter.library == Library::kTorch) {
    const nb::object table = type.attr("__dlpack_c_exchange_api__");
    exporter.exchange = static_cast<const ExchangeApi*>(nb::cast<nb::capsule>(table).data());
  }
  return known[type.inc_ref().ptr()] = exporter;
}

nb::dlpack::dtype dlpack_dtype(ElementType type) {
  const int bits = type == ElementType::kPred ? 8 : info(type).bits;
  return {static_cast<uint8_t>(kSpellings[static_cast<size_t>(type)].code),
          static_cast<uint8_t>(bits), 1};
}

ElementType type_of(nb::dlpack::dtype dtype, int device_type) {
  if (device_type != nb::device::cpu::value && device_type != nb::device::cuda_host::value) {
    bad_input("the array is not in host memory");
  }
  for (const Spelling& spelling : kSpellings) {
    // DLPack packs narrower types, and Shoal does not.
    if (dlpack_dtype(spelling.type) == dtype && dtype.bits >= 8) return spelling.type;
  }
  bad_input("Shoal has no element type for DLPack's type {} of {} bits", dtype.code,
            dtype.bits * dtype.lanes);
}

ElementType type_of(PyArray_Descr* dtype) {
  static std::map<int, ElementType> known;
  if (const auto found = known.find(dtype->type_num); found != known.end()) return found->second;
  const nb::str name(nb::handle(reinterpret_cast<PyObject*>(dtype)).attr("name"));
  const auto* found =
      std::ranges::find(kSpellings, std::string_view(name.c_str()), &Spelling::dtype);
  if (found == std::end(kSpellings)) bad_input("Shoal has no element type {}", name.c_str());
  return known[dtype->type_num] = found->type;
}

nb::object numpy_array(void* data, ElementType type, std::span<const int64_t> dims,
                       const int64_t* stride_bytes, int flags, nb::handle owner) {
  auto* dtype = reinterpret_cast<PyArray_Descr*>(dtype_of(type).inc_ref().ptr());
  PyObject* array = PyArray_NewFromDescr(&PyArray_Type, dtype, static_cast<int>(dims.size()),
                                         dims.data(), stride_bytes, data, flags, nullptr);
  if (array == nullptr) throw nb::python_error();
  if (owner) PyArray_SetBaseObject(reinterpret_cast<PyArrayObject*>(array), owner.inc_ref().ptr());
  return nb::steal(array);
}

Array view_numpy(nb::object object) {
  auto* array = reinterpret_cast<PyArrayObject*>(object.ptr());
  return {std::move(object),
          static_cast<std::byte*>(PyArray_DATA(array)),
          type_of(PyArray_DESCR(array)),
          std::span(PyArray_DIMS(array), PyArray_NDIM(array)),
          Library::kNumpy,
          PyArray_ISWRITEABLE(array) != 0};
}

Array from_numpy(nb::handle object) {
  Array array = view_numpy(nb::borrow(object));
  // ml_dtypes does not extend the sign of a narrow integer.
  const bool narrow = is_signed(array.type) && info(array.type).bits < 8;
  if (PyArray_ISCARRAY_RO(reinterpret_cast<PyArrayObject*>(object.ptr())) && !narrow) return array;
  array = view_numpy(helper("dense_numpy")(object));
  array.writable = false;
  return array;
}

bool is_dense(const dltensor& tensor) {
  int64_t stride = 1;
  bool dense = true;
  for (int d = tensor.ndim - 1; d >= 0 && tensor.strides != nullptr; stride *= tensor.shape[d--]) {
    dense &= tensor.shape[d] == 1 || tensor.strides[d] == stride;
  }
  return dense || stride == 0;
}

Array from_torch(nb::handle object, const ExchangeApi& exchange) {
  dltensor tensor;
  if (exchange.describe(object.ptr(), &tensor) != 0) throw nb::python_error();
  Array array{nb::borrow(object),
              static_cast<std::byte*>(tensor.data) + tensor.byte_offset,
              type_of(tensor.dtype, tensor.device.device_type),
              std::span(tensor.shape, tensor.ndim),
              Library::kTorch,
              true};
  if (tensor.data == nullptr && array.count() > 0)
    bad_input("the {} has no memory of its own", nb::inst_name(object).c_str());
  // A negated view is the imaginary part of a conjugated one, which has gaps between its elements.
  const bool is_lazy = is_complex(array.type)
                           ? nb::cast<bool>(object.attr("is_conj")())
                           : array.count() == 1 && nb::cast<bool>(object.attr("is_neg")());
  if (is_dense(tensor) && !is_lazy) return array;
  array = from_torch(object.attr("resolve_conj")().attr("resolve_neg")().attr("contiguous")(),
                     exchange);
  array.writable = false;
  return array;
}

/// The memory of any exporter of DLPack, as a NumPy array; NumPy itself refuses bf16 and f8.
nb::object from_dlpack(nb::handle object) {
  nb::ndarray<> mutable_tensor;
  const bool writable = nb::try_cast(object, mutable_tensor, /*convert=*/false);
  using Tensor = nb::ndarray<nb::ro>;
  auto* tensor = new Tensor(writable ? Tensor(mutable_tensor) : nb::cast<Tensor>(object, false));
  const nb::capsule owner(tensor, [](void* held) noexcept { delete static_cast<Tensor*>(held); });
  const ElementType type = type_of(tensor->dtype(), tensor->device_type());
  Dims strides(tensor->stride_ptr(), tensor->stride_ptr() + tensor->ndim());
  for (int64_t& stride : strides) stride *= static_cast<int64_t>(bytes_of(type));
  return numpy_array(const_cast<void*>(tensor->data()), type, {tensor->shape_ptr(), tensor->ndim()},
                     strides.data(), writable ? NPY_ARRAY_WRITEABLE : 0, owner);
}

}  // namespace

void import_numpy() {
  if (PyArray_ImportNumPyAPI() < 0) throw nb::python_error();
}

Array input_array(nb::handle object) {
  if (PyArray_Check(object.ptr())) return from_numpy(object);
  const Exporter& exporter = exporter_of(object);
  if (exporter.exchange != nullptr) return from_torch(object, *exporter.exchange);
  const bool by_dlpack = exporter.library != Library::kJax && nb::hasattr(object, "__dlpack__");
  const nb::object view = by_dlpack ? from_dlpack(object) : nb::steal(PyArray_FROM_O(object.ptr()));
  if (!view) throw nb::python_error();
  Array array = from_numpy(view);
  array.library = exporter.library;
  array.writable &= by_dlpack;
  return array;
}

Array output_array(nb::handle object) {
  Array array = input_array(object);
  if (!array.writable && is_signed(array.type) && info(array.type).bits < 8)
    bad_input("the output cannot be of {}, whose sign ml_dtypes stores in another way",
              name_of(array.type));
  if (!array.writable)
    bad_input("the output must be a writable array in row-major order, without gaps");
  return array;
}

Array array_at(void* data, ElementType type, std::span<const int64_t> dims, nb::handle owner) {
  return view_numpy(numpy_array(data, type, dims, nullptr, NPY_ARRAY_WRITEABLE, owner));
}

Array new_array(const Array& model, std::span<const int64_t> dims) {
  const size_t bytes = product(dims) * bytes_of(model.type);
  if (model.library == Library::kTorch) {
    nb::list shape;
    for (const int64_t size : dims) shape.append(size);
    Array array = input_array(model.object.attr("new_empty")(shape));
    prefer_huge_pages(array.data, bytes);
    return array;
  }
  if (model.library == Library::kNumpy) {
    return view_numpy(numpy_array(nullptr, model.type, dims, nullptr, 0, {}));
  }
  Array array = std::make_shared<ResultPool>(bytes)->take(model.type, dims);
  array.library = Library::kJax;
  return array;
}

nb::object to_python(Array array) {
  if (array.library == Library::kNumpy || !PyArray_Check(array.object.ptr())) {
    return std::move(array.object);
  }
  if (array.library == Library::kJax) {
    static nb::handle to_jax;
    if (!to_jax)
      to_jax = nb::object(nb::module_::import_("shoal.jax._internals").attr("to_jax")).release();
    return to_jax(array.object);
  }
  const std::vector<size_t> shape(array.dims.begin(), array.dims.end());
  return nb::ndarray<nb::pytorch>(array.data, shape.size(), shape.data(), array.object, nullptr,
                                  dlpack_dtype(array.type))
      .cast();
}

ElementType type_of_dtype(nb::handle dtype) {
  return type_of(reinterpret_cast<PyArray_Descr*>(helper("dtype")(dtype).ptr()));
}

nb::handle dtype_of(ElementType type) {
  static nb::handle dtypes[std::size(kSpellings)];
  const auto index = static_cast<size_t>(type);
  if (!dtypes[index]) dtypes[index] = helper("dtype")(kSpellings[index].dtype).release();
  return dtypes[index];
}

std::string describe(ElementType type, std::span<const int64_t> dims) {
  return fmt::format("{}[{}]", name_of(type), fmt::join(dims, ","));
}

}  // namespace shoal::python
