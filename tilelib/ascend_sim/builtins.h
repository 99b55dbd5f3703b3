// What the device compiler itself provides: qualifiers, small floats, pipes, flags and the numbers of the cores.
#pragma once

#include "../ascend/formats.h"
#include "interface.h"

// NOLINTBEGIN(bugprone-reserved-identifier)
#ifndef __CPU_SIM
#define __CPU_SIM
#endif
#define __global__
#define __gm__
// NOLINTEND(bugprone-reserved-identifier)

/// PTO-ISA's own host build defines __CPU_SIM too.
#define TL_SIMULATOR

#ifdef REGISTER_BASE
#define PTO_NPU_ARCH_A5
#else
#define PTO_NPU_ARCH_A2A3
#endif

/// A last parameter that tells the simulator which line made a call.
#define TL_AT_LINE int line = __builtin_LINE()

namespace tl::sim {

template <npu::Format kFormat, class Code>
struct SmallFloat {
  Code code;

  SmallFloat() = default;
  SmallFloat(float value) : code(static_cast<Code>(npu::encode(kFormat, value))) {}
  operator float() const { return npu::decode(kFormat, code); }
};

}  // namespace tl::sim

using half = tl::sim::SmallFloat<tl::npu::Format::F16, std::uint16_t>;
using bfloat16_t = tl::sim::SmallFloat<tl::npu::Format::BF16, std::uint16_t>;
using float8_e4m3_t = tl::sim::SmallFloat<tl::npu::Format::E4M3, std::uint8_t>;
using float8_e5m2_t = tl::sim::SmallFloat<tl::npu::Format::E5M2, std::uint8_t>;
using hifloat8_t = tl::sim::SmallFloat<tl::npu::Format::HF8, std::uint8_t>;

enum pipe_t { PIPE_S, PIPE_V, PIPE_M, PIPE_MTE1, PIPE_MTE2, PIPE_MTE3, PIPE_FIX, PIPE_ALL };
enum event_t { EVENT_ID0, EVENT_ID1, EVENT_ID2, EVENT_ID3, EVENT_ID4, EVENT_ID5, EVENT_ID6, EVENT_ID7 };
enum cache_line_t { SINGLE_CACHE_LINE };
enum mem_dsb_t { DSB_DDR };

inline void set_flag(pipe_t from, pipe_t to, event_t id, TL_AT_LINE) {
  tl::sim::services->synchronise(tl::sim::Sync::Set, from, to, id, line);
}
inline void wait_flag(pipe_t from, pipe_t to, event_t id, TL_AT_LINE) {
  tl::sim::services->synchronise(tl::sim::Sync::Wait, from, to, id, line);
}
inline void pipe_barrier(pipe_t pipe, TL_AT_LINE) {
  tl::sim::services->synchronise(tl::sim::Sync::Barrier, pipe, 0, 0, line);
}
inline void ffts_cross_core_sync(pipe_t pipe, std::int64_t configuration, TL_AT_LINE) {
  tl::sim::services->synchronise(tl::sim::Sync::CrossSet, pipe, configuration, 0, line);
}
inline void wait_flag_dev(int id, TL_AT_LINE) {
  tl::sim::services->synchronise(tl::sim::Sync::CrossWait, id, 0, 0, line);
}
inline void set_intra_block(pipe_t pipe, int id, TL_AT_LINE) {
  tl::sim::services->synchronise(tl::sim::Sync::IntraSet, pipe, id, 0, line);
}
inline void wait_intra_block(pipe_t pipe, int id, TL_AT_LINE) {
  tl::sim::services->synchronise(tl::sim::Sync::IntraWait, pipe, id, 0, line);
}
inline void dcci(const void* address, cache_line_t /*extent*/, TL_AT_LINE) {
  tl::sim::services->synchronise(tl::sim::Sync::Invalidate, reinterpret_cast<std::intptr_t>(address), 0, 0, line);
}
inline void dsb(mem_dsb_t /*memory*/, TL_AT_LINE) {
  tl::sim::services->synchronise(tl::sim::Sync::Fence, 0, 0, 0, line);
}
/// The simulator's signals need no registers in memory.
inline void set_ffts_base_addr(std::uint64_t /*address*/) {}

inline std::int64_t get_block_idx() { return tl::sim::services->identify(tl::sim::Identity::Block); }
inline std::int64_t get_block_num() { return tl::sim::services->identify(tl::sim::Identity::Blocks); }
inline std::int64_t get_subblockid() { return tl::sim::services->identify(tl::sim::Identity::Subblock); }
