// Runs the cores of a launch in turns, and carries the signals between them.
#include <algorithm>
#include <cstdio>
#include <deque>
#include <map>
#include <utility>

#include "simulator/core.h"
#include "simulator/fiber.h"
#include "simulator/violation.h"

namespace tl::sim {
namespace {

using npu::Assumed;
using npu::Pipe;

/// A5 numbers the signals of the second vector core from here.
constexpr int kSecondVector = 16;
/// The ids below it are signals within a group, and the rest are chip-wide barriers.
constexpr int kBarrierMail = 2 * kSecondVector;

void run_worker();

struct Worker {
  Worker(Shared& shared, int index, int count, bool is_cube, int block, int subblock)
      : core(shared, index, count, is_cube), is_cube(is_cube), block(block), subblock(subblock) {}

  [[nodiscard]] bool can_run() const { return !has_ended && (awaited < 0 || !mail[awaited].empty()); }

  Core core;
  bool is_cube;
  int block;
  int subblock;
  std::array<std::vector<Signal>, kBarrierMail + 1> mail;
  int awaited = -1;
  int line = 0;
  bool has_ended = false;
  Fiber fiber{run_worker};
};

class Machine {
 public:
  Machine(const npu::Chip& chip, const Launch& launch, const Options& options)
      : launch_(launch),
        options_(options),
        shared_(chip, std::span(launch.regions, launch.region_count), options.computes_values),
        is_mixed_(launch.on_cube != nullptr && launch.on_vector != nullptr),
        width_(std::min(launch.blocks, chip.cube_cores * (launch.on_cube != nullptr ? 1 : 2))) {
    const int count = width_ * (is_mixed_ ? 3 : 1);
    const auto add = [&](bool is_cube, int block, int subblock) {
      workers_.emplace_back(shared_, static_cast<int>(workers_.size()), count, is_cube, block, subblock);
      shared_.timeline.add_core(is_cube, is_mixed_ && !is_cube ? 2 * block + subblock : block);
    };
    for (int block = 0; block < width_; ++block) {
      add(launch.on_cube != nullptr, block, 0);
      for (int subblock = 0; is_mixed_ && subblock < 2; ++subblock) add(false, block, subblock);
    }
  }

  Report run() {
    while (report_.violation.empty() && take_turn()) {
      if (failure_) std::rethrow_exception(failure_);
      if (options_.poll && std::exchange(is_poll_due_, false)) options_.poll();
    }
    double finish = 0;
    for (const Worker& worker : workers_) {
      finish = std::max(finish, worker.core.finish());
      if (!worker.has_ended) fail(worker.line, "a deadlock: a core waits for a signal or a barrier that never comes");
    }
    for (const Worker& worker : workers_) {
      for (const std::vector<Signal>& unread : worker.mail) {
        if (!unread.empty()) fail(unread[0].line, "a signal to another core is unmatched: nothing waits for it");
      }
    }
    report_.microseconds = shared_.timeline.microseconds(finish);
    report_.hbm_bytes = shared_.memory.hbm_bytes();
    report_.cores = shared_.timeline.take();
    return std::move(report_);
  }

  /// With more blocks than cores, each core takes several in turn.
  void run_blocks() {
    Worker& worker = *current_;
    for (; worker.block < launch_.blocks; worker.block += width_) {
      (worker.is_cube ? launch_.on_cube : launch_.on_vector)(launch_.closure);
      if (const auto stray = worker.core.stray_flag()) {
        fail(stray->first, "set_flag" + stray->second + " is unmatched: the flag is still set when the kernel ends");
      }
      serve(worker.line, [](const Worker& ending) { ending.core.require_stores_done(); });
      worker.core.drain_all();
    }
    worker.has_ended = true;
  }

  /// Does what the running core asks. The kernel has no handlers, so a failure leaves it paused for ever.
  template <class Action>
  void serve(int line, const Action& action) {
    constexpr int kCallsBetweenPolls = 1 << 10;
    Worker& worker = *current_;
    worker.line = line;
    try {
      action(worker);
    } catch (const Violation& violation) {
      fail(line, violation.what());
    } catch (...) {
      failure_ = std::current_exception();
    }
    is_poll_due_ |= ++calls_ % kCallsBetweenPolls == 0;
    if (!report_.violation.empty() || failure_ || is_poll_due_ || worker.core.progress() > horizon_) {
      worker.fiber.pause();
    }
  }

  void synchronise(Worker& worker, Sync kind, std::int64_t a, std::int64_t b, std::int64_t c) {
    const auto pipe = static_cast<Pipe>(a);
    if (kind >= Sync::CrossSet && kind <= Sync::IntraWait) {
      require((kind >= Sync::IntraSet) == shared_.chip.family->has_registers,
              "this chip has another way to signal between cores");
      require(is_mixed_, "a signal between cube and vector cores needs a kernel that has both");
    }
    switch (kind) {
      case Sync::Set: worker.core.set_flag(pipe, static_cast<Pipe>(b), c, worker.line); break;
      case Sync::Wait: worker.core.wait_flag(pipe, static_cast<Pipe>(b), c); break;
      case Sync::Barrier: a == kAllPipes ? worker.core.drain_all() : worker.core.drain(pipe); break;
      case Sync::Invalidate: worker.core.invalidate(a, worker.line); break;
      case Sync::Stored: worker.core.note_store(a, worker.line); break;
      case Sync::Fence: worker.core.fence(); break;
      case Sync::All:
        // It may wait for ever, so no frame that owns memory may be open then.
        arrive_at_barrier(worker, static_cast<SyncCoreType>(a));
        await(worker, Pipe::S, kBarrierMail, true);
        break;
      case Sync::IntraSet: send(worker, pipe, b); break;
      case Sync::IntraWait: await(worker, pipe, b); break;
      case Sync::CrossSet:
        require((b >> 4 & 3) == 2, "the simulator has only the mode of ffts_cross_core_sync that stays in a group");
        send(worker, pipe, b >> 8 & 15);
        if (worker.is_cube) send(worker, pipe, (b >> 8 & 15) + kSecondVector);
        break;
      case Sync::CrossWait:
        await(worker, Pipe::S, a);
        if (worker.is_cube) await(worker, Pipe::S, a + kSecondVector);
    }
  }

  [[nodiscard]] std::int64_t identify(Identity which) const {
    return which == Identity::Block ? current_->block : which == Identity::Blocks ? launch_.blocks : current_->subblock;
  }

 private:
  /// The core that is furthest behind runs a little way ahead, so that all of them contend for L2 and HBM about on
  /// time.
  bool take_turn() {
    constexpr double kTurnCycles = 2000;
    current_ = nullptr;
    for (Worker& worker : workers_) {
      if (worker.can_run() && (current_ == nullptr || worker.core.progress() < current_->core.progress())) {
        current_ = &worker;
      }
    }
    if (current_ == nullptr) return false;
    horizon_ = current_->core.progress() + kTurnCycles;
    current_->fiber.resume();
    return true;
  }

  void fail(int line, const std::string& violation) {
    if (!report_.violation.empty()) return;
    report_.violation = violation;
    report_.line = line;
  }

  static void require_id(const Worker& worker, std::int64_t id) {
    require(0 <= id && id < (worker.is_cube ? kBarrierMail : kSecondVector), "there is no signal ", id);
  }

  void send(Worker& from, Pipe pipe, std::int64_t id) {
    require_id(from, id);
    from.core.require_stores_done();
    Signal signal = from.core.signal(pipe, from.line);
    signal.time += Assumed::kGroupSignal;
    Worker& to = workers_[from.block % width_ * 3 + (from.is_cube ? 1 + id / kSecondVector : 0)];
    to.mail[id % kSecondVector + from.subblock * kSecondVector].push_back(std::move(signal));
  }

  static void await(Worker& worker, Pipe pipe, std::int64_t id, bool is_barrier = false) {
    if (!is_barrier) require_id(worker, id);
    worker.awaited = static_cast<int>(id);
    if (!worker.can_run()) worker.fiber.pause();
    std::vector<Signal>& mail = worker.mail[std::exchange(worker.awaited, -1)];
    worker.core.receive(pipe, mail.front());
    mail.erase(mail.begin());
  }

  /// It orders only what the scalar units have waited for, so a kernel drains its pipes first.
  void arrive_at_barrier(Worker& worker, SyncCoreType who) {
    const auto takes_part = [who](const Worker& each) {
      return who == SyncCoreType::Mix || each.is_cube == (who == SyncCoreType::AICOnly);
    };
    require(takes_part(worker), "SYNCALL is called by a kind of core that it leaves out");
    require(launch_.blocks == width_, "SYNCALL would hang, since the launch has more blocks than the chip has cores");
    worker.core.require_stores_done();
    if (!shared_.chip.family->has_registers && !is_mixed_) {
      require(who != SyncCoreType::AIVOnly || launch_.has_aiv_metadata,
              "a deadlock: SYNCALL<AIVOnly> hangs unless PTO_SYNCALL_AIV_KERNEL_META names the entry");
      require(who != SyncCoreType::AICOnly, "a deadlock: SYNCALL<AICOnly> hangs in a build for cube cores alone");
    }
    auto& [arrivals, all] = barriers_[who];
    const Signal signal = worker.core.signal(Pipe::S, worker.line);
    if (arrivals++ == 0) all = signal;
    all.time = std::max(all.time, signal.time + Assumed::kChipBarrier);
    merge(all.clock, signal.clock);
    if (arrivals == std::ranges::count_if(workers_, takes_part)) {
      arrivals = 0;
      for (Worker& each : workers_) {
        if (takes_part(each)) each.mail[kBarrierMail].push_back(all);
      }
    }
  }

  const Launch& launch_;
  const Options& options_;
  Shared shared_;
  bool is_mixed_;
  int width_;  ///< How many blocks run at once.
  std::deque<Worker> workers_;
  std::map<SyncCoreType, std::pair<int, Signal>> barriers_;
  Worker* current_ = nullptr;
  double horizon_ = 0;
  std::int64_t calls_ = 0;
  bool is_poll_due_ = false;
  Report report_;
  std::exception_ptr failure_;
};

thread_local Machine* machine = nullptr;
thread_local Session* session = nullptr;

void run_worker() { machine->run_blocks(); }

constexpr Services kServices{
    .launch = run_launch,
    .issue = [](const Instruction& it) { machine->serve(it.line, [&](Worker& worker) { worker.core.issue(it); }); },
    .place = [](const TileView& tile,
                int line) { machine->serve(line, [&](Worker& worker) { worker.core.place(tile); }); },
    .element =
        [](const TileView& tile, std::int64_t offset, const std::uint64_t* value, int line) {
          std::uint64_t bits = 0;
          machine->serve(line, [&](Worker& worker) { bits = worker.core.element(tile, offset, value, line); });
          return bits;
        },
    .read =
        [](const void* address, int bytes) {
          std::uint64_t bits = 0;
          machine->serve(0, [&](Worker& worker) { bits = worker.core.read(address, bytes); });
          return bits;
        },
    .synchronise =
        [](Sync kind, std::int64_t a, std::int64_t b, std::int64_t c, int line) {
          machine->serve(line, [&](Worker& worker) { machine->synchronise(worker, kind, a, b, c); });
        },
    .identify = [](Identity which) { return machine->identify(which); },
};

}  // namespace

const Services* services = &kServices;

Session::Session(Options options) : options_(std::move(options)), outer_(std::exchange(session, this)) {}
Session::~Session() { session = outer_; }

Report Session::finish() {
  if (interruption_) std::rethrow_exception(std::exchange(interruption_, nullptr));
  return std::move(report_);
}

bool run_launch(const Launch& launch) {
  if (session == nullptr) {
    Session own({});
    const bool succeeded = run_launch(launch);
    const Report report = own.finish();
    if (succeeded) std::fprintf(stderr, "simulated %s: %.1f us\n", launch.chip, report.microseconds);
    if (!succeeded) std::fprintf(stderr, "kernel line %d: %s\n", report.line, report.violation.c_str());
    return succeeded;
  }
  Session& active = *session;
  const npu::Chip* const chip = npu::find_chip(launch.chip);
  if (chip == nullptr || launch.blocks < 1) {
    active.report_ = {.violation = "a launch needs a known chip, and at least one block"};
    return false;
  }
  Machine* const outer = machine;
  try {
    Machine running(*chip, launch, active.options_);
    machine = &running;
    active.report_ = running.run();
  } catch (...) {
    active.interruption_ = std::current_exception();
  }
  machine = outer;
  return !active.interruption_ && active.report_.violation.empty();
}

}  // namespace tl::sim
