#include "engine/scheduling/replica.h"

#include <algorithm>

#include "base/error.h"
#include "engine/pixels.h"

namespace tandem {
namespace {

/// When a model call has been queued, those this far behind it are known to be done.
constexpr int kCallsAhead = 2;
/// Only rates that were measured under a debugger, or some other load, predict so many times too long.
constexpr double kImplausibleSlowness = 4;

int64_t bytes_to_load(const Plan& plan) {
  std::set<std::pair<int, int>> seen;
  int64_t bytes = 0;
  for (const Instruction& load : plan.instructions) {
    if (load.action != Action::LoadWeights || !seen.emplace(load.device, load.weight_group).second) continue;
    bytes += plan.weight_groups[load.weight_group].bytes;
  }
  return bytes;
}

}  // namespace

void PreparedImage::fill(const Tensor& input, int call, std::span<std::byte> target) const {
  if (inputs) return inputs->fill(input, call, target);
  write_upscaling_input(task->key.spec->upscaler().value(), pictures->image->image, target);
}

Image PreparedImage::picture_from(const Runner::Result& output) const {
  if (inputs) return to_image(output.tensor, output.data);
  return read_upscaled(task->key.spec->upscaler().value(), pictures->image->image, output.tensor, output.data);
}

// Other weights under the same plan keep its addresses and programs, and only the weight groups that differ are sent.
void Replica::load(const PreparedImage& image) {
  deliver();
  runner_.reset();
  texts_.clear();
  executable_ = image.chosen.executable;
  weights_ = image.task->weights;
  std::vector<OpenDevice*> devices;
  for (const int id : plan().device_ids()) devices.push_back(&hardware_.device(id));

  const int64_t total = bytes_to_load(plan());
  std::atomic<int64_t> loaded = 0;
  runner_.emplace(*executable_, *weights_, devices, store_, [&](int64_t bytes) {
    image.batch->check();
    image.batch->notify(&Callbacks::on_load, LoadProgress{image.index, loaded += bytes, total});
  });
  image.batch->notify(&Callbacks::on_load, LoadProgress{image.index, total, total, /*is_ready=*/true});

  hardware_.keep_pinning_limit();

  slots_.resize(plan().slots);
  usage_.clear();
  for (size_t i = 0; i < devices.size(); ++i) {
    const Device& device = *devices[i]->device;
    usage_.push_back({plan().devices[i], device.arena().bytes + device.info().capabilities.context_bytes,
                      runner_->kernels_used(static_cast<int>(i))});
  }
}

void Replica::admit(PreparedImage& image) {
  const Plan& next = image.chosen.plan();
  ImageStarted start{image.index, image.request(),      image.task->steps,      next.device_ids(),
                     {},          image.chosen.seconds, image.amortized_seconds};
  for (const DevicePlan& device : next.devices) start.planned_bytes.push_back(device.planned_bytes());
  image.batch->notify(&Callbacks::on_start, std::move(start));

  if (!runner_ || image.chosen.executable != executable_ || image.task->weights != weights_) load(image);
  const auto vacant = std::ranges::find_if(slots_, [](const auto& slot) { return !slot; });
  Slot& slot = vacant->emplace(Slot{std::move(image), static_cast<int>(vacant - slots_.begin())});
  if (slot.image.inputs && !take_cached_texts(slot)) slot.stage = kTextStage + 1;
}

int Replica::occupied_slots() const {
  return static_cast<int>(std::ranges::count_if(slots_, [](const auto& slot) { return slot.has_value(); }));
}

// The last stage's result is read one step late, when the next image's first call is already queued, so that the
// devices never wait for the host.
void Replica::step() {
  for (std::optional<Slot>& slot : slots_) {
    if (slot && slot->image.batch->has_failed()) slot.reset();
  }
  const int stages = static_cast<int>(plan().graph.stages.size());
  for (int stage = 0; stage < stages; ++stage) {
    if (stage + 1 == stages) deliver();
    run_stage(stage);
  }
}

void Replica::run_stage(int stage) {
  const bool loops = plan().graph.stages[stage].loops;
  const auto calls_in_pass = [](const Slot& slot) { return slot.image.task->model_calls[slot.pass]; };
  SlotMask due = 0;
  for (std::optional<Slot>& slot : slots_) {
    if (!slot || slot->stage != stage || (loops && calls_in_pass(*slot) == 0)) continue;
    due |= 1U << slot->index;
    if (loops) report_progress(*slot);
  }
  if (due != 0) {
    runner_->run_stage(stage, due, [&](int index, const Tensor& input, std::span<std::byte> target) {
      slots_[index]->image.fill(input, slots_[index]->call, target);
    });
  }

  for (std::optional<Slot>& slot : slots_) {
    if (!slot || slot->stage != stage) continue;
    if (stage == kTextStage && slot->image.inputs) {
      cached_text(*slot) = read_text(slot->index);
      if (take_cached_texts(*slot)) continue;
    }
    if (loops) {
      if (calls_in_pass(*slot) > 0) ++slot->calls_queued;
      if (++slot->call < calls_in_pass(*slot)) continue;
      slot->call = 0;
      ++slot->pass;
    }
    if (++slot->stage < std::ssize(plan().graph.stages)) continue;
    decoding_.push_back(std::move(*slot));
    slot.reset();
  }
}

std::shared_ptr<const EncodedText>& Replica::cached_text(const Slot& slot) {
  const Request& request = slot.image.task->request;
  const Prompts& prompts = *slot.image.inputs->prompts_to_encode();
  return texts_.get({prompts.prompt, prompts.negative, request.literal, request.as_diffusers, request.follows_a1111(),
                     request.prompt_tokens, slot.image.task->decoded.embeddings},
                    [] { return nullptr; });
}

bool Replica::take_cached_texts(const Slot& slot) {
  ImageInputs& inputs = *slot.image.inputs;
  while (inputs.prompts_to_encode() != nullptr && cached_text(slot)) inputs.add_encoded_text(cached_text(slot));
  return inputs.prompts_to_encode() != nullptr;
}

std::shared_ptr<const EncodedText> Replica::read_text(int slot) {
  const auto has_output = [&](size_t index) {
    return std::ranges::any_of(plan().outputs, [&](const Output& output) {
      return plan().graph.tensors[output.tensor].name == text_output(index);
    });
  };
  EncodedText text;
  while (has_output(text.size())) {
    const std::span<const std::byte> data = runner_->output(text_output(text.size()), slot).data;
    text.emplace_back(data.begin(), data.end());
  }
  return std::make_shared<const EncodedText>(std::move(text));
}

// A model call begins by handing back the preview of the call before it. The next call's input would wait as long
// anyway, so reading the preview here neither holds up the devices nor races with them.
void Replica::report_progress(Slot& slot) {
  const Task& task = *slot.image.task;
  const int done = slot.image.inputs->steps_in(slot.calls_queued + 1 - kCallsAhead);
  if (std::exchange(slot.steps_reported, done) == done) return;
  ImageProgress progress{slot.image.index, done, task.steps};
  if (task.key.graph.previews && slot.call >= kCallsAhead) {
    const Runner::Result latents = runner_->output(preview_output(slot.pass), slot.index);
    progress.preview = to_preview(latents.tensor, latents.data, task.key.spec->family().autoencoder());
  }
  slot.image.batch->notify(&Callbacks::on_progress, std::move(progress));
}

void Replica::deliver() {
  for (; !decoding_.empty(); decoding_.erase(decoding_.begin())) {
    const Slot& slot = decoding_.front();
    const Task& task = *slot.image.task;
    Batch& batch = *slot.image.batch;
    const Runner::Result output = runner_->output(kImageOutput, slot.index);
    // The next image in this slot has only been queued until now.
    if (slots_[slot.index]) slots_[slot.index]->watch = {};
    batch.notify(&Callbacks::on_progress, ImageProgress{slot.image.index, task.steps, task.steps});
    const auto result =
        std::make_shared<ImageResult>(slot.image.index, slot.image.request(), task.model->name, Image(),
                                      plan().device_ids(), usage_, slot.watch.seconds(), task.notes, plan().mesh);
    if (kImplausibleSlowness * result->seconds < slot.image.chosen.seconds / plan().slots) hardware_.forget_rates();
    try {
      result->image = slot.image.picture_from(output);
    } catch (const Error&) {
      if (task.key.spec->precisions().wide_autoencoder && !task.key.graph.wide_autoencoder) {
        on_overflow_.retry(slot.image.batch, slot.image);
      } else {
        batch.fail(std::current_exception());
      }
      continue;
    }
    if (task.key.graph.wide_autoencoder) on_overflow_.mended(task.model);
    const auto hand_over = [result, region = slot.image.inputs ? slot.image.inputs->pictures().inpaint_region()
                                                               : nullptr](Callbacks& callbacks) {
      if (region) result->image = region->composite(result->image);
      if (callbacks.on_result) callbacks.on_result(std::move(*result));
    };
    batch.post(hand_over, Batch::kResultCost);
  }
}

void Replica::fail_all(const std::exception_ptr& error) {
  for (const std::optional<Slot>& slot : slots_) {
    if (slot) slot->image.batch->fail(error);
  }
  for (const Slot& slot : decoding_) slot.image.batch->fail(error);
}

}  // namespace tandem
