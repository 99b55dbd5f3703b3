// Reads PyTorch tensors, NumPy arrays and DLPack capsules without running Python.
#pragma once

#include <cstdint>

#include "abi.h"
#include "bindings/launch/dlpack.h"
#include "bindings/launch/python.h"
#include "driver/device_id.h"
#include "ir/dtype.h"

namespace tw::bindings {

/// In order of their claim on a launch's results.
enum class Library : std::uint8_t { NumPy, Other, Torch };

struct ArrayType {
  DType dtype = DType::F32;
  bool fp4_pairs = false;  ///< Each U8 is declared to hold two FP4 values.
  int rank = 0;
  DeviceId device;

  friend bool operator==(const ArrayType&, const ArrayType&) = default;
};

struct Array {
  ArrayType type;
  Library library = Library::NumPy;
  bool read_only = false;
  nb::object capsule;  ///< Whatever must live while the memory is used, besides the array.
};

/// False, with no exception set, for anything but a plain array that a kernel can use as it is.
bool read_array(PyObject* object, Array& array, tl::Argument& argument);

/// The same, but quicker, for an object that `read_array` has accepted before. Only its memory can have changed.
bool reread_array(PyObject* object, Library library, Array& array, tl::Argument& argument);

/// The same for what `__dlpack__` returns. The capsule keeps the memory.
bool read_capsule(PyObject* capsule, Array& array, tl::Argument& argument);

/// A format that DLPack lacks goes as its bytes.
dlpack::DataType to_dlpack(DType dtype);

}  // namespace tw::bindings
