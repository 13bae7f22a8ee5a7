// Works out what each instruction must wait for, from the memory that it and the earlier ones touch. The runtime,
// the cost model and the verifier all go through it, so they cannot disagree about order. A wait only ever points to
// an instruction that was issued earlier, so streams cannot deadlock.
#pragma once

#include <functional>
#include <span>
#include <vector>

#include "plan/plan.h"
#include "plan/range_map.h"

namespace tandem {

/// Bit i stands for slot i.
using SlotMask = uint32_t;

inline SlotMask first_slots(int count) { return (SlotMask{1} << count) - 1; }

/// Streams are numbered through all the devices of a plan.
inline int stream_index(const Instruction& instruction) {
  return instruction.device * kStreams + static_cast<int>(instruction.stream);
}

class DependencyTracker {
 public:
  /// Gets an instruction's index, and the instructions whose latest run its stream must first wait for.
  using Issue = std::function<void(int instruction, std::span<const int> waits)>;

  explicit DependencyTracker(const Plan& plan);

  /// Issues one run of a stage for these slots, without loading weights that are in place.
  void run_stage(int stage, SlotMask slots, const Issue& issue);
  /// Issues one instruction, unless it would load weights that are in place.
  void run(int instruction, const Issue& issue);

  /// Whether the weights of a LoadWeights instruction are already at its target.
  bool holds(const Instruction& load);
  /// Records that an earlier plan left them there.
  void assume_held(const Instruction& load);

 private:
  struct Access {
    int instruction = -1;
    int stream = 0;
    int64_t order = 0;
  };
  struct Cell {
    Access write;
    std::vector<Access> reads;  // Since the write, the latest of each stream.
    int weight_group = -1;
    int64_t weight_group_address = 0;
  };

  RangeMap<Cell>& memory(int place) { return places_[place + 1]; }
  std::span<int64_t> clock_in(std::vector<int64_t>& clocks, int index) const {
    return std::span(clocks).subspan(index * streams_, streams_);
  }
  void find_waits(const Instruction& instruction);
  void record(int index);

  const Plan& plan_;
  std::vector<RangeMap<Cell>> places_;
  size_t streams_;
  /// Vector clocks: for each stream, and for each instruction as of its latest run, the order of the latest instruction
  /// of every stream that is known to be done before it. A wait that follows from others is not issued.
  std::vector<int64_t> stream_clocks_, instruction_clocks_;
  /// These two are kept only for their memory.
  std::vector<Access> latest_;
  std::vector<int> waits_;
  int64_t issued_ = 0;
};

}  // namespace tandem
