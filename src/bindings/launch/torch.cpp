#include "bindings/launch/torch.h"

#include <dlfcn.h>
#include <nanobind/stl/string.h>

#include <algorithm>
#include <array>
#include <bit>
#include <string>

#include "support/error.h"
#include "support/text.h"

namespace tw::bindings {
namespace {

PyObject* keep(nb::object object) { return object.release().ptr(); }

bool is_true(PyObject* result) { return take_result(result).ptr() == Py_True; }

const dlpack::ExchangeApi* find_exchange_api(nb::handle tensor_type) {
  const nb::object capsule = nb::getattr(tensor_type, "__dlpack_c_exchange_api__", nb::none());
  if (PyCapsule_IsValid(capsule.ptr(), "dlpack_exchange_api") == 0) return nullptr;
  const auto* api = static_cast<const dlpack::ExchangeApi*>(PyCapsule_GetPointer(capsule.ptr(), "dlpack_exchange_api"));
  while (api != nullptr && api->version.major != dlpack::kMajorVersion) api = api->older;
  return api != nullptr && api->view != nullptr ? api : nullptr;
}

void require_supported(nb::handle module) {
  constexpr std::pair kOldest{2, 6};
  const auto version = nb::cast<std::string>(module.attr("__version__"));
  if (std::pair(std::stoi(version), std::stoi(version.substr(version.find('.') + 1))) >= kOldest) return;
  throw Error(ErrorKind::Unsupported,
              cat("PyTorch ", version, " is too old: pip install 'torch>=", kOldest.first, '.', kOldest.second, '\''));
}

/// The dispatch keys that PyTorch adds to each of this thread's operations, as their difference from the usual ones.
/// Every tracer, transform and dispatch mode adds one. Asking Python about each would cost a fifth of a launch.
const std::uint64_t* included_keys() {
  static void* const library = dlopen("libc10.so", RTLD_LAZY | RTLD_NOLOAD);
  thread_local const void* keys = nullptr;
  // This is `c10::impl::raw_local_dispatch_key_set`, of which `dlsym` finds the calling thread's.
  // PyTorch has no C function for it, and linking its C++ would tie a build to one release.
  if (keys == nullptr && library != nullptr) keys = dlsym(library, "_ZN3c104impl26raw_local_dispatch_key_setE");
  return static_cast<const std::uint64_t*>(keys);
}

/// All but the one key that inference mode changes. Seeing that change confirms that the keys are where we read them.
std::optional<std::uint64_t> find_intercepting_keys(nb::handle native) {
  if (included_keys() == nullptr) return std::nullopt;
  const auto keys_with = [&](bool inference) {
    const nb::object mode = native.attr("_InferenceMode")(inference);
    mode.attr("__enter__")();
    const std::uint64_t keys = *included_keys();
    mode.attr("__exit__")(nb::none(), nb::none(), nb::none());
    return keys;
  };
  const std::uint64_t changed = keys_with(true) ^ keys_with(false);
  return std::has_single_bit(changed) ? std::optional(~changed) : std::nullopt;
}

/// Turns torch.func's transforms off while it lives.
class WithoutTransforms {
 public:
  WithoutTransforms() : guard_(nb::module_::import_("torch._C").attr("_DisableFuncTorch")()) {
    guard_.attr("__enter__")();
  }

 private:
  nb::object guard_;  ///< Its own destructor turns them on again.
};

/// Older releases have these dtypes, or some of them, but do not export them.
constexpr auto kByteFloats = std::to_array<std::pair<const char*, dlpack::DataType>>({
    {"float8_e4m3fn", {dlpack::kFloat8E4M3, 8, 1}},
    {"float8_e5m2", {dlpack::kFloat8E5M2, 8, 1}},
    {"float8_e8m0fnu", {dlpack::kFloat8E8M0, 8, 1}},
    {"float4_e2m1fn_x2", {dlpack::kFloat4E2M1, 4, 2}},
});

}  // namespace

Torch::Torch(nb::handle module) {
  require_supported(module);
  const nb::object tensor = module.attr("Tensor");
  const nb::object native = module.attr("_C");
  exchange_ = find_exchange_api(tensor);
  tensor_type_ = reinterpret_cast<PyTypeObject*>(keep(tensor));
  parameter_type_ = reinterpret_cast<PyTypeObject*>(keep(module.attr("nn").attr("Parameter")));
  to_capsule_ = keep(module.attr("utils").attr("dlpack").attr("to_dlpack"));
  is_neg_ = keep(tensor.attr("is_neg"));
  storage_offset_ = keep(tensor.attr("storage_offset"));
  requires_grad_ = keep(tensor.attr("requires_grad"));
  grad_enabled_ = keep(module.attr("is_grad_enabled"));
  forward_globals_ = keep(module.attr("autograd").attr("forward_ad").attr("__dict__"));
  increment_version_ = keep(native.attr("_increment_version"));
  uint8_ = keep(module.attr("uint8"));
  plug_in_name_ = keep(native.attr("_get_privateuse1_backend_name"));
  for (const auto& [name, spelling] : kByteFloats) {
    if (nb::hasattr(module, name)) byte_floats_.emplace_back(keep(module.attr(name)), spelling);
  }
  intercepting_keys_ = find_intercepting_keys(native);
}

const Torch* Torch::find() {
  if (instance_ != nullptr) return instance_;
  const nb::handle module = PyDict_GetItemString(PyImport_GetModuleDict(), "torch");
  // `nn` appears late in PyTorch's import, which another thread may be in the middle of.
  if (module.is_valid() && nb::hasattr(module, "nn")) instance_ = new Torch(module);
  return instance_;
}

nb::object Torch::export_tensor(PyObject* tensor, dlpack::Tensor& view) const {
  static PyObject* const dtype_name = interned("dtype");
  static PyObject* const view_name = interned("view");
  // The export takes a view, which a transform would wrap.
  std::optional<WithoutTransforms> plain;
  if (may_intercept()) plain.emplace();
  const nb::object dtype = nb::getattr(tensor, dtype_name);
  const auto byte_float = std::ranges::find(byte_floats_, dtype.ptr(), [](const auto& each) { return each.first; });
  const bool as_bytes = byte_float != byte_floats_.end();
  const nb::object exported =
      as_bytes ? nb::steal(PyObject_CallMethodOneArg(tensor, view_name, uint8_)) : nb::borrow(tensor);
  nb::object capsule = exported.is_valid() ? nb::steal(PyObject_CallOneArg(to_capsule_, exported.ptr())) : exported;
  const void* held = capsule.is_valid() ? PyCapsule_GetPointer(capsule.ptr(), "dltensor") : nullptr;
  if (held == nullptr) return {};
  view = *static_cast<const dlpack::Tensor*>(held);
  if (as_bytes) view.dtype = byte_float->second;
  return capsule;
}

std::optional<DeviceId::Kind> Torch::plug_in_kind() const {
  has_npu_ = has_npu_ || nb::cast<std::string>(nb::handle(plug_in_name_)()) == "npu";
  if (!has_npu_) return std::nullopt;
  return emulates_npu_ ? DeviceId::Kind::EmulatedNpu : DeviceId::Kind::Npu;
}

bool Torch::has_plain_npu_format(PyObject* tensor) {
  constexpr std::array kPlain{0, 2, 30};  // NCHW, ND and NCDHW.
  const int format = nb::cast<int>(nb::module_::import_("torch_npu").attr("get_npu_format")(nb::handle(tensor)));
  return std::ranges::find(kPlain, format) != kPlain.end();
}

bool Torch::is_negative_view(PyObject* tensor) const { return is_true(PyObject_CallOneArg(is_neg_, tensor)); }

std::int64_t Torch::storage_offset(PyObject* tensor) const {
  return nb::cast<std::int64_t>(take_result(PyObject_CallOneArg(storage_offset_, tensor)));
}

bool Torch::requires_grad(PyObject* tensor) const {
  return is_true(Py_TYPE(requires_grad_)->tp_descr_get(requires_grad_, tensor, nullptr));
}

bool Torch::grad_enabled() const { return is_true(PyObject_CallNoArgs(grad_enabled_)); }

bool Torch::forward_grad_enabled() const {
  static PyObject* const name = interned("_current_level");
  PyObject* level = PyDict_GetItem(forward_globals_, name);
  return level != nullptr && PyLong_Check(level) && PyLong_AsLong(level) >= 0;
}

bool Torch::may_intercept() const { return !intercepting_keys_ || (*included_keys() & *intercepting_keys_) != 0; }

void Torch::increment_versions(nb::handle tensors) const {
  take_result(PyObject_CallOneArg(increment_version_, tensors.ptr()));
}

void bind_torch(nb::module_& module) {
  module.def("emulate_npu", Torch::emulate_npu, nb::arg("emulates"),
             "Says whether the memory of 'npu' tensors is really the host's, so that the CPU runs their kernels.");
  module.def("emulates_npu", Torch::emulates_npu);
  module.def(
      "has_plain_npu_format", [](nb::handle tensor) { return Torch::has_plain_npu_format(tensor.ptr()); },
      nb::arg("tensor"));
  module.def("require_torch", [] { Torch::find(); }, "Refuses a PyTorch that has been imported, and is too old.");
  module.def(
      "torch_may_intercept",
      [] {
        const Torch* torch = Torch::find();
        return torch != nullptr && (torch->may_intercept() || torch->forward_grad_enabled());
      },
      "False if this thread is certainly under no tracer, transform, dispatch mode or forward-mode differentiation.");
}

}  // namespace tw::bindings
