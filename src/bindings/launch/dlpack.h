// The parts of the DLPack ABI, major version 1, that a launch uses.
#pragma once

#include <cstdint>

namespace tw::dlpack {

constexpr std::uint32_t kMajorVersion = 1;
constexpr std::int32_t kCpu = 1;
constexpr std::int32_t kCuda = 2;
constexpr std::int32_t kPinnedCpu = 3;
constexpr std::int32_t kExtension = 12;  ///< The one device that a PyTorch plug-in may add.
constexpr std::uint64_t kReadOnly = 1;
constexpr std::uint64_t kCopied = 2;

enum TypeCode : std::uint8_t {
  kInt = 0,
  kUnsigned = 1,
  kFloat = 2,
  kBfloat = 4,
  kBool = 6,
  kFloat8E4M3 = 10,
  kFloat8E5M2 = 12,
  kFloat8E8M0 = 14,
  kFloat4E2M1 = 17,
};

struct Version {
  std::uint32_t major;
  std::uint32_t minor;
};

struct DataType {
  std::uint8_t code;
  std::uint8_t bits;
  std::uint16_t lanes;

  friend bool operator==(const DataType&, const DataType&) = default;
};

/// Also the start of what an unversioned capsule holds.
struct Tensor {
  void* data;
  std::int32_t device_type;
  std::int32_t device_id;
  std::int32_t rank;
  DataType dtype;
  std::int64_t* shape;
  std::int64_t* strides;  ///< In elements. Null means row-major.
  std::uint64_t byte_offset;
};

struct ManagedTensor {
  Version version;
  void* context;
  void (*deleter)(ManagedTensor* self);
  std::uint64_t flags;
  Tensor tensor;
};

/// What `__dlpack_c_exchange_api__` holds. Its functions return 0, or -1 with a Python exception set.
struct ExchangeApi {
  Version version;
  const ExchangeApi* older;
  void* allocate;
  void* export_managed;
  int (*import_managed)(ManagedTensor* tensor, void** object);
  int (*view)(void* object, Tensor* tensor);  ///< May be null.
};

}  // namespace tw::dlpack
