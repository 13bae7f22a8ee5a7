// One group of devices at work: it seats images as places come free, and moves each through the stages.
#pragma once

#include <map>

#include "base/system.h"
#include "engine/agenda.h"
#include "engine/dispatcher.h"
#include "engine/events.h"
#include "engine/hardware.h"
#include "engine/model.h"

namespace tandem {

/// What the crews of a batch have in common.
struct Batch {
  const Model& model;
  std::span<const Task> tasks;
  Hardware& hardware;
  WeightStore& store;
  Mailbox& mailbox;
};

struct Usage {
  /// The largest plan that the device ran. It has an empty arena if the device stayed idle.
  DevicePlan planned;
  /// Its largest arena, as the device counts it, and its context.
  int64_t peak_bytes = 0;
};

class Crew {
 public:
  using Executables = std::map<ImageShape, std::shared_ptr<Executable>>;

  /// `executables` has this group's plan for every shape that it may be handed.
  Crew(const Batch& batch, Executables executables);

  /// Makes the devices ready for images of this shape.
  void load(const ImageShape& shape);
  /// Makes images until the dispatcher has no more for this group.
  void work(Dispatcher& dispatcher, int group);

  /// The most that any of its plans needs, apart from weights.
  int64_t host_bytes() const;
  /// Raises the figures of its own devices to what it has used.
  void add_usage(std::span<Usage> devices) const;

 private:
  struct Seat {
    std::optional<ImageJob> job;
    int image = 0;
    int stage = 0;
    int step = 0;
    Stopwatch watch;
  };
  /// An image whose last stage has been queued.
  struct Leaver {
    int seat = 0;
    Picture picture;
    Stopwatch watch;
  };

  const Plan& plan() const { return *executables_.at(shape_)->plan; }
  bool is_idle() const;
  void take_turn();
  void fill_seats(Dispatcher& dispatcher, int group);
  void advance(int stage);
  void deliver();

  const Batch& batch_;
  Executables executables_;
  ImageShape shape_;
  std::optional<Runner> runner_;
  std::vector<Seat> seats_;
  std::vector<Leaver> leavers_;
  std::vector<Usage> usage_;  // Of each device under each plan that it has loaded.
};

}  // namespace tandem
