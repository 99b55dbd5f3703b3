/* The types of an exported library's C interface. Every library's header has a copy. Their layout never changes. */
#ifndef TILEWRIGHT_TENSOR_H
#define TILEWRIGHT_TENSOR_H
/* NOLINTBEGIN: this is C. */

#include <stdint.h>

typedef enum tilewright_dtype {
  TILEWRIGHT_BOOL,
  TILEWRIGHT_INT8,
  TILEWRIGHT_INT16,
  TILEWRIGHT_INT32,
  TILEWRIGHT_INT64,
  TILEWRIGHT_UINT8,
  TILEWRIGHT_UINT16,
  TILEWRIGHT_UINT32,
  TILEWRIGHT_UINT64,
  TILEWRIGHT_FLOAT8_E4M3,
  TILEWRIGHT_FLOAT8_E5M2,
  TILEWRIGHT_FLOAT8_E8M0,
  TILEWRIGHT_HIFLOAT8,
  TILEWRIGHT_FLOAT16,
  TILEWRIGHT_BFLOAT16,
  TILEWRIGHT_FLOAT32,
  TILEWRIGHT_FLOAT64
} tilewright_dtype;

typedef enum tilewright_status {
  TILEWRIGHT_OK,
  TILEWRIGHT_ERROR_TYPE,  /* The library has no code for these dtypes. */
  TILEWRIGHT_ERROR_VALUE, /* Memory that is null, misaligned or overlapping, or another bad value. */
  TILEWRIGHT_ERROR_SHAPE,
  TILEWRIGHT_ERROR_INDEX,
  TILEWRIGHT_ERROR_ZERO_DIVISION,
  TILEWRIGHT_ERROR_CHECK,       /* One of the kernel's own checks. */
  TILEWRIGHT_ERROR_UNSUPPORTED, /* Such as a processor that the library has no code for. */
  TILEWRIGHT_ERROR_MEMORY
} tilewright_status;

/* A view of the caller's memory. */
typedef struct tilewright_tensor {
  void* data;
  int32_t dtype; /* A tilewright_dtype. */
  int32_t rank;
  int64_t shape[8];
  const int64_t* strides; /* In elements, or null if the tensor is row-major. */
} tilewright_tensor;

/* NOLINTEND */
#endif
