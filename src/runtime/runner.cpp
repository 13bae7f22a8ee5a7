#include "runtime/runner.h"

#include <algorithm>
#include <future>
#include <mutex>
#include <ranges>

#include "base/error.h"
#include "base/log.h"
#include "runtime/parallel_issue.h"

namespace tandem {
namespace {

/// Above this address lie the activations of some stage, which compiling may overwrite.
int64_t end_of_permanent_weights(const Plan& plan, int device) {
  int64_t end = 0;
  for (const Instruction& instruction : plan.instructions) {
    if (instruction.permanent && instruction.device == device) end = std::max(end, instruction.to.range.end);
  }
  return end;
}

int64_t offset_above_weights(const OpenDevice& open, const DevicePlan& plan) {
  const int64_t page = plan.profile.capabilities.page_bytes;
  const int64_t limit = plan.profile.limit_bytes - plan.profile.capabilities.context_bytes;
  const int64_t room = std::min(open.device->arena().bytes, limit) - plan.arena_bytes;
  const int64_t end = open.weights.empty() ? 0 : open.weights.rbegin()->first.end;
  return std::clamp<int64_t>(room / page * page, 0, round_up(end, page));
}

}  // namespace

Runner::Runner(Executable& executable, const WeightSet& weights, std::vector<OpenDevice*> devices, WeightStore& store,
               const OnLoad& on_load)
    : executable_(executable),
      plan_(*executable.plan),
      devices_(std::move(devices)),
      store_(store),
      dependencies_(plan_),
      issues_in_parallel_(plan_.splits_rows),
      host_(store.staging_buffer(plan_.host_bytes)),
      host_weights_(plan_.instructions.size()),
      loaded_(plan_.instructions.size()) {
  executable_.programs.resize(plan_.instructions.size());
  executable_.offsets.resize(devices_.size());
  std::vector<std::map<ByteRange, std::string>> present;
  for (int i = 0; i < std::ssize(devices_); ++i) {
    if (executable_.spares_other_weights) set_offset(i, offset_above_weights(*devices_[i], plan_.devices[i]));
    const int64_t offset = executable_.offsets[i];
    // The device's record is emptied, so that after a failure it claims to hold no weights.
    present.push_back(std::exchange(devices_[i]->weights, {}));
    const int64_t kept = device(i).resize_arena(offset + plan_.devices[i].arena_bytes);
    const auto forget_past = [&](int64_t safe) {
      std::erase_if(present.back(), [&](const auto& entry) { return entry.first.end > safe; });
    };
    if (executable_.spares_other_weights) {
      forget_past(std::min(kept, offset));
      devices_[i]->weights = std::exchange(present.back(), {});
    } else {
      const bool compiles = std::ranges::any_of(std::views::iota(size_t{0}, plan_.instructions.size()),
                                                [&](size_t index) { return needs_compiling(index, i); });
      forget_past(compiles ? std::min(kept, end_of_permanent_weights(plan_, i)) : kept);
    }
    uploaders_.push_back(std::make_unique<Uploader>(device(i), store, plan_.staging_bytes));
  }
  for (const Instruction& instruction : plan_.instructions) events_.push_back(device(instruction.device).make_event());

  try {
    std::vector<std::future<void>> tasks;
    for (int i = 0; i < std::ssize(devices_); ++i) {
      tasks.push_back(std::async(std::launch::async, [&, i] { load(i, weights, present[i], on_load); }));
      tasks.push_back(std::async(std::launch::async, [&, i] { compile(i); }));
    }
    for (std::future<void>& task : tasks) task.get();
  } catch (...) {
    drain();
    throw;
  }
  for (size_t i = 0; i < loaded_.size(); ++i) {
    if (loaded_[i] != 0) dependencies_.assume_held(plan_.instructions[i]);
    // A load through the staging buffers keeps its thread busy, which must not hold up the other devices.
    const bool is_staged =
        host_weights_[i] && !plan_.instructions[i].permanent && host_weights_[i]->pinned() == nullptr;
    if (is_staged && devices_.size() > 1) issues_in_parallel_ = true;
  }
}

bool Runner::drain() {
  bool healthy = true;
  for (OpenDevice* each : devices_) {
    try {
      each->device->synchronize();
    } catch (const std::exception&) {
      healthy = false;  // The error has reached whoever waited for the work.
    }
  }
  return healthy;
}

Runner::~Runner() {
  if (!drain() || !knows_weights_ || executable_.spares_other_weights) return;
  for (size_t i = 0; i < host_weights_.size(); ++i) {
    const Instruction& instruction = plan_.instructions[i];
    if (host_weights_[i] && dependencies_.holds(instruction))
      devices_[instruction.device]->weights[instruction.to.range] = host_weights_[i]->key();
  }
}

Buffer Runner::buffer(const Region& region) const {
  if (region.place == kHost) return host_->buffer().slice(region.range.begin, region.range.size());
  return device(region.place)
      .arena()
      .slice(executable_.offsets[region.place] + region.range.begin, region.range.size());
}

void Runner::set_offset(int device_index, int64_t offset) {
  if (std::exchange(executable_.offsets[device_index], offset) == offset) return;
  for (size_t i = 0; i < plan_.instructions.size(); ++i) {
    if (plan_.instructions[i].device == device_index) executable_.programs[i].reset();
  }
}

bool Runner::needs_compiling(size_t index, int device_index) const {
  const Instruction& run = plan_.instructions[index];
  return run.action == Action::Run && run.device == device_index && !executable_.programs[index];
}

void Runner::compile(int device_index) {
  const auto at = [&](const View& view, int64_t address) {
    return view ? buffer({device_index, {address, address + view.range().size()}}) : Buffer();
  };
  for (size_t i = 0; i < plan_.instructions.size(); ++i) {
    if (!needs_compiling(i, device_index)) continue;
    std::vector<Call> calls;
    for (const Launch& launch : plan_.instructions[i].launches) {
      const Op& op = plan_.graph.ops[launch.op];
      Call& call = calls.emplace_back(Call{.op = &op, .output = at(op.output, launch.output)});
      for (size_t k = 0; k < op.inputs.size(); ++k) call.inputs.push_back(at(op.inputs[k], launch.inputs[k]));
    }
    executable_.programs[i] =
        device(device_index).compile(calls, buffer({device_index, plan_.devices[device_index].workspace}));
  }
  log::debug("device {}: compiled", plan_.devices[device_index].profile.id);
}

void Runner::load(int device_index, const WeightSet& weights, const std::map<ByteRange, std::string>& present,
                  const OnLoad& on_load) {
  std::map<int, std::shared_ptr<const HostWeights>> prepared;
  for (size_t i = 0; i < plan_.instructions.size(); ++i) {
    const Instruction& instruction = plan_.instructions[i];
    if (instruction.action != Action::LoadWeights || instruction.device != device_index) continue;
    const WeightGroup& weight_group = plan_.weight_groups[instruction.weight_group];
    const auto [entry, is_new] = prepared.try_emplace(instruction.weight_group);
    if (is_new) entry->second = store_.prepare(weights, plan_.graph, weight_group);
    host_weights_[i] = entry->second;
    if (!is_new) continue;

    const auto found = present.find(instruction.to.range);
    const bool in_place = found != present.end() && found->second == host_weights_[i]->key();
    if (!in_place && instruction.permanent) uploaders_[device_index]->upload(*host_weights_[i], buffer(instruction.to));
    loaded_[i] = static_cast<char>(in_place || instruction.permanent);
    on_load(weight_group.bytes);
  }
  device(device_index).synchronize();
  log::debug("device {}: loaded", plan_.devices[device_index].profile.id);
}

void Runner::run_stage(int stage, SlotMask slots, const Feed& feed) {
  std::mutex feeding;
  const Feed one_at_a_time = [&](int slot, const Tensor& input, std::span<std::byte> target) {
    const std::scoped_lock lock(feeding);
    feed(slot, input, target);
  };
  const auto issue_one = [&](int index, std::span<const int> waits) { issue(index, waits, one_at_a_time); };
  if (!issues_in_parallel_) return dependencies_.run_stage(stage, slots, issue_one);
  knows_weights_ = false;
  issue_in_parallel(plan_, dependencies_, stage, slots, issue_one);
  knows_weights_ = true;
}

void Runner::issue(int index, std::span<const int> waits, const Feed& feed) {
  const Instruction& instruction = plan_.instructions[index];
  Device& target = device(instruction.device);
  for (const int other : waits) target.wait(instruction.stream, *events_[other]);
  switch (instruction.action) {
    case Action::Run: target.run(*executable_.programs[index]); break;
    case Action::Exchange: {
      std::vector<BufferCopy> copies;
      for (const auto& [from, to] : instruction.transfers) copies.push_back({buffer(from), buffer(to)});
      target.exchange(copies);
      break;
    }
    case Action::LoadWeights:
      uploaders_[instruction.device]->upload(*host_weights_[index], buffer(instruction.to));
      break;
    case Action::Input: {
      events_[index]->synchronize();  // The previous upload must be done with the staging memory.
      const Buffer staging = buffer(instruction.from);
      const std::span<std::byte> bytes(staging.data, staging.bytes);
      if (const Tensor& input = plan_.graph.tensors[instruction.tensor]; input.constant) {
        (*input.constant)(bytes);
      } else {
        feed(instruction.slot, input, bytes);
      }
      [[fallthrough]];
    }
    case Action::Copy: target.copy(instruction.stream, buffer(instruction.from), buffer(instruction.to)); break;
  }
  target.record(instruction.stream, *events_[index]);
}

std::set<std::string> Runner::kernels_used(int device_index) const {
  std::set<std::string> names;
  for (size_t i = 0; i < plan_.instructions.size(); ++i) {
    const Program* program = executable_.programs[i].get();
    if (program != nullptr && plan_.instructions[i].device == device_index) {
      names.insert(program->kernels_used.begin(), program->kernels_used.end());
    }
  }
  return names;
}

Runner::Result Runner::output(std::string_view name, int slot) {
  const auto output = std::ranges::find_if(plan_.outputs, [&](const Output& each) {
    return each.slot == slot && plan_.graph.tensors[each.tensor].name == name;
  });
  if (output == plan_.outputs.end()) throw Error("the graph has no output {}", name);
  for (size_t i = 0; i < plan_.instructions.size(); ++i) {
    const Instruction& copy = plan_.instructions[i];
    if (copy.action == Action::Copy && copy.to.place == kHost && copy.to.range.overlaps(output->range))
      events_[i]->synchronize();
  }
  const Buffer data = buffer({kHost, output->range});
  return {plan_.graph.tensors[output->tensor], {data.data, data.data + data.bytes}};
}

}  // namespace tandem
