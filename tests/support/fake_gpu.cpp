// A device whose memory is the host's. fake_gpu.py has the rest of it.
#include <ATen/EmptyTensor.h>
#include <ATen/core/dispatch/Dispatcher.h>
#include <ATen/detail/PrivateUse1HooksInterface.h>
#include <ATen/native/CPUFallback.h>
#include <ATen/ops/_reshape_alias_native.h>
#include <ATen/ops/as_strided_native.h>
#include <ATen/ops/from_blob.h>
#include <ATen/ops/set_native.h>
#include <ATen/ops/view_native.h>
#include <c10/core/CPUAllocator.h>
#include <c10/core/impl/alloc_cpu.h>
#include <torch/library.h>

namespace {
using at::Tensor;
using std::optional;
constexpr auto kType = c10::DeviceType::PrivateUse1;
constexpr c10::DispatchKeySet kKeys(c10::DispatchKey::PrivateUse1);

struct HostMemory final : c10::Allocator {
  c10::DataPtr allocate(size_t bytes) override {
    void* data = c10::alloc_cpu(bytes);
    return {data, data, c10::free_cpu, c10::Device(kType, 0)};
  }
  void copy_data(void* to, const void* from, size_t bytes) const override {
    default_copy_data(to, from, bytes);
  }
} memory;

struct Hooks final : at::PrivateUse1HooksInterface {
  bool isBuilt() const override { return true; }
  bool isAvailable() const override { return true; }
  bool hasPrimaryContext(c10::DeviceIndex) const override { return true; }
  bool isPinnedPtr(const void*) const override { return true; }
  c10::Allocator* getPinnedMemoryAllocator() const override { return c10::GetCPUAllocator(); }
};

const bool registered =
    (c10::SetAllocator(kType, &memory), at::RegisterPrivateUse1HooksInterface(new Hooks), true);

thread_local bool in_kernel = false;  // its copies to the CPU are not the host's reads

Tensor on_host(const Tensor& tensor) {
  if (tensor.is_cpu()) return tensor;
  auto options = at::TensorOptions(tensor.dtype());
  return at::from_blob(
      tensor.data_ptr(), tensor.sizes(), tensor.strides(), [tensor](void*) {}, options);
}

void before_read() {
  torch::jit::Stack nothing;
  if (!in_kernel)
    c10::Dispatcher::singleton().findSchemaOrThrow("fake_gpu::before_read", "").callBoxed(nothing);
}

Tensor empty(c10::IntArrayRef size, optional<at::ScalarType> dtype, optional<at::Layout>,
             optional<at::Device>, optional<bool>, optional<at::MemoryFormat> format) {
  return at::detail::empty_generic(size, &memory, kKeys, c10::dtype_or_default(dtype), format);
}

Tensor empty_strided(c10::IntArrayRef size, c10::IntArrayRef stride, optional<at::ScalarType> dtype,
                     optional<at::Layout>, optional<at::Device>, optional<bool>) {
  return at::detail::empty_strided_generic(
      size, stride, &memory, kKeys, c10::dtype_or_default(dtype));
}

const Tensor& resize(const Tensor& tensor, c10::IntArrayRef size, optional<at::MemoryFormat>) {
  if (tensor.sizes() == size) return tensor;
  Tensor fresh = empty(size, tensor.scalar_type(), {}, {}, {}, {});
  tensor.unsafeGetTensorImpl()->set_storage_keep_dtype(fresh.storage());
  tensor.unsafeGetTensorImpl()->set_sizes_and_strides(size, fresh.strides(), 0);
  return tensor;
}

Tensor& set_storage(Tensor& tensor, at::Storage storage, int64_t offset, c10::IntArrayRef size,
                    c10::IntArrayRef stride) {
  tensor.unsafeGetTensorImpl()->set_storage_keep_dtype(storage);
  tensor.unsafeGetTensorImpl()->set_sizes_contiguous(size);
  if (!stride.empty()) tensor.unsafeGetTensorImpl()->set_sizes_and_strides(size, stride);
  tensor.unsafeGetTensorImpl()->set_storage_offset(offset);
  return tensor;
}

Tensor copy(const Tensor& from, const Tensor& to, bool) {
  if (to.is_cpu()) before_read();
  on_host(to).copy_(on_host(from));
  return to;
}

Tensor copy_and_resize(const Tensor& from, const Tensor& to) {
  return copy(from, to.resize_(from.sizes()), false);
}

at::Scalar item(const Tensor& tensor) {
  before_read();
  return on_host(tensor).item();
}

// Every other operator runs on the CPU and, as on CUDA, refuses a CPU tensor that is no scalar.
void kernel(const c10::OperatorHandle& op, torch::jit::Stack* stack) {
  auto check = [&](const c10::IValue& value) {
    bool on_cpu = value.isTensor() && value.toTensor().defined() && value.toTensor().is_cpu();
    TORCH_CHECK(!on_cpu || value.toTensor().dim() == 0,
                "Expected all tensors to be on the same device in ", op.schema().name());
  };
  for (const auto& argument : torch::jit::last(*stack, op.schema().arguments().size())) {
    check(argument);
    if (argument.isTensorList())
      for (const auto& member : argument.toListRef()) check(member);
  }
  struct InKernel {
    bool before = std::exchange(in_kernel, true);
    ~InKernel() { in_kernel = before; }
  } scope;
  at::native::cpu_fallback(op, stack);
}
}  // namespace

TORCH_LIBRARY(fake_gpu, library) {
  library.def("on_host", on_host);
  library.def("before_read() -> ()");
}

TORCH_LIBRARY_IMPL(aten, PrivateUse1, library) {
  library.impl("empty.memory_format", empty);
  library.impl("empty_strided", empty_strided);
  library.impl("resize_", resize);
  library.impl("set_.source_Storage", at::native::set_);
  library.impl("set_.source_Storage_storage_offset", set_storage);
  library.impl("set_.source_Tensor", at::native::set_tensor_);
  library.impl("_copy_from", copy);
  library.impl("_copy_from_and_resize", copy_and_resize);
  library.impl("_local_scalar_dense", item);
  library.impl("as_strided", at::native::as_strided_tensorimpl);
  library.impl("view", at::native::view);
  library.impl("_reshape_alias", at::native::_reshape_alias);
}

TORCH_LIBRARY_IMPL(_, PrivateUse1, library) {
  library.fallback(torch::CppFunction::makeFromBoxedFunction<kernel>());
}
