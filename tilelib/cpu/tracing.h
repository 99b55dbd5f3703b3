// What a kernel counts about itself when it is compiled for the profiler. No other kernel includes this.
#pragma once

#include "kernel.h"

namespace tl {

constexpr i64 kNoBlock = -1;

/// What one worker has done of one block, in one launch.
struct BlockTally {
  i64 runs;
  i64 points;
  i64 flops;
  /// How many more points may run untimed. Reading the clock would outweigh a short block, so those are sampled.
  i64 credit;
};

/// One worker's counters.
struct Tracer {
  BlockTally* blocks;
  i64* elements;  ///< For each parameter, those read and then those written.
  i64 inside;     ///< The block that is running.
  /// The short blocks since the worker's last task ended.
  i64 short_runs;
  i64 first_short;
  i64 last_short;
  void (*start_timing)(Tracer* tracer);
  void (*stop_timing)(Tracer* tracer, i64 points);

  TL_INLINE void add_short(i64 block) {
    ++short_runs;
    first_short = min(first_short, block);
    last_short = max(last_short, block);
  }
};

struct TracedContext : Context {
  Tracer* tracer;
};

/// Lives for one run of a block.
class TracedBlock {
 public:
  TL_INLINE TracedBlock(Context* context, i64 block, i64 points, i64 flops)
      : tracer_(static_cast<TracedContext*>(context)->tracer), points_(max(points, 1)) {
    BlockTally& tally = tracer_->blocks[block];
    ++tally.runs;
    tally.points += points_;
    tally.flops += flops;
    tally.credit -= points_;
    tracer_->inside = block;
    is_timed_ = tally.credit < 0;
    if (is_timed_) {
      tracer_->start_timing(tracer_);
    } else {
      tracer_->add_short(block);
    }
  }
  TracedBlock(const TracedBlock&) = delete;
  TracedBlock& operator=(const TracedBlock&) = delete;
  TL_INLINE ~TracedBlock() {
    if (is_timed_) tracer_->stop_timing(tracer_, points_);
    tracer_->inside = kNoBlock;
  }

  TL_INLINE void reads(int parameter, i64 elements) const { tracer_->elements[2 * parameter] += elements; }
  TL_INLINE void writes(int parameter, i64 elements) const { tracer_->elements[2 * parameter + 1] += elements; }

 private:
  Tracer* tracer_;
  i64 points_;
  bool is_timed_;
};

}  // namespace tl
