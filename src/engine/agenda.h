// Plans a batch whose requests may differ in shape. The planner itself takes one shape at a time.
#pragma once

#include <map>

#include "engine/model.h"

namespace tandem {

/// One group's plan for each shape that it may be handed.
using PlansByShape = std::map<ImageShape, std::shared_ptr<const Plan>>;

struct Task {
  /// Its place among the caller's requests.
  int index = 0;
  Request request;
  ImageShape shape;
};

struct Agenda {
  /// In the order that they are handed out: each phase takes the next `images` of them.
  std::vector<Task> tasks;
  Deployment deployment;
  /// By phase and group.
  std::vector<std::vector<PlansByShape>> plans;
};

class AgendaMaker {
 public:
  /// All three must outlive it.
  AgendaMaker(Model& model, Hardware& hardware, const Policy& policy)
      : model_(model), hardware_(hardware), policy_(policy) {}

  /// Each shape gets the arrangement that suits it, one shape after another. Only replicas that were asked for take
  /// all shapes together, in the order given. Throws DoesNotFit if any task does not.
  Agenda make(std::vector<Task> tasks);
  /// For when the limits have changed.
  void forget() { deployments_.clear(); }

 private:
  void add(Agenda& agenda, std::span<const Task> tasks);
  /// `ids` makes it for one given group of devices.
  Deployment deploy(const ImageShape& shape, int steps, int images, const std::vector<int>& ids = {});
  bool calibrate_disk_for(const Deployment& deployment);

  Model& model_;
  Hardware& hardware_;
  const Policy& policy_;
  LruCache<std::tuple<ImageShape, int, int, std::vector<int>>, Deployment> deployments_{32};
};

}  // namespace tandem
