#include "native/broker.h"

#include <limits>

#include "engine/plan_summary.h"

namespace tandem::python {
namespace {

/// Engines of one model keep one copy of the weights that they stream, whichever devices they are on.
void share_host_weights(Engine& engine, const EngineOptions& options) {
  using Key = std::tuple<std::string, bool, std::optional<int64_t>, std::string>;
  static std::mutex mutex;
  static std::map<Key, std::weak_ptr<WeightStore>> stores;
  const std::scoped_lock lock(mutex);
  std::erase_if(stores, [](const auto& entry) { return entry.second.expired(); });
  engine.share_store(stores[{options.checkpoint.model, engine.hardware().devices().front().is_gpu,
                             MemoryCaps(options.hardware.max_memory).host(), options.offload_folder}]);
}

}  // namespace

Broker::Broker(EngineOptions options, std::unique_ptr<Backend> backend)
    : thread_(&Broker::run, this, std::move(options), std::move(backend)) {}

std::shared_ptr<Call> Broker::draw(const std::vector<Request>& requests, bool previews) {
  auto call = std::make_shared<Call>();
  std::deque<Wish> wishes;
  for (const Request& request : requests) {
    for (Request& image : expand(request))
      wishes.push_back({call, {static_cast<int>(wishes.size()), std::move(image), previews}});
  }
  if (wishes.empty()) throw InputError("there is nothing to draw");
  const std::scoped_lock lock(mutex_);
  if (ended_) std::rethrow_exception(ended_);
  turns_.push_back(std::move(wishes));
  changed_.notify_all();
  return call;
}

std::shared_ptr<Call> Broker::plan(const Request& request) {
  const std::scoped_lock lock(mutex_);
  if (ended_) std::rethrow_exception(ended_);
  changed_.notify_all();
  return questions_.emplace_back(std::make_shared<Call>(), Order{.request = request}).call;
}

void Broker::close() {
  end(std::make_exception_ptr(Cancelled()));
  std::call_once(joined_, [&] { thread_.join(); });
}

bool Broker::has_ended() {
  const std::scoped_lock lock(mutex_);
  return ended_ != nullptr;
}

void Broker::end(const std::exception_ptr& reason) {
  const std::scoped_lock lock(mutex_);
  if (!ended_) ended_ = reason;
  for (const auto& wishes : std::exchange(turns_, {})) wishes.front().call->fail(ended_);
  for (const Wish& question : std::exchange(questions_, {})) question.call->fail(ended_);
  changed_.notify_all();
}

void Broker::run(EngineOptions options, std::unique_ptr<Backend> backend) {
  options.checkpoint.on_download = [this](auto...) {
    if (has_ended()) throw Cancelled();
  };
  std::optional<Engine> engine;  // After a fault it may hang as it goes, so the calls are told first.
  try {
    engine_ = &engine.emplace(options, std::move(backend));
    engine->hardware().profiles();
    share_host_weights(*engine, options);
    serve(options.placement);
  } catch (const std::exception&) {
    end(std::current_exception());
  }
  for (const auto& [index, wish] : std::exchange(in_hand_, {})) wish.call->fail(ended_);
}

// PyTorch, or another pipeline, may have taken memory since the devices were opened.
void Broker::serve(const PlacementOptions& placement) {
  for (;;) {
    try {
      return engine_->serve(*this, *this);
    } catch (const MemoryError&) {
      if (!engine_->hardware().shrink_to_free_memory()) throw;
      engine_->set_placement(placement);  // It forgets its plans.
      const std::scoped_lock lock(mutex_);
      if (ended_) return;
      for (auto& [index, wish] : std::exchange(in_hand_, {})) turns_.push_front({std::move(wish)});
    }
  }
}

void Broker::answer_questions() {
  std::unique_lock lock(mutex_);
  const std::deque<Wish> questions = std::exchange(questions_, {});
  lock.unlock();
  for (const auto& [call, order] : questions) {
    try {
      const Deployment deployment = engine_->plan(expand(order.request));
      call->post(plan_as_json(deployment, engine_->hardware().profiles(), order.request.count));
    } catch (const std::exception&) {
      call->fail(std::current_exception());
    }
  }
}

// With nothing in hand the engine has nothing to tell, so it may sleep here: it then neither polls nor starts late.
std::vector<int> Broker::cancelled() {
  std::unique_lock lock(mutex_);
  changed_.wait(lock, [&] { return ended_ || !in_hand_.empty() || !turns_.empty() || !questions_.empty(); });
  if (ended_) throw Cancelled();
  std::erase_if(turns_, [](const auto& wishes) { return wishes.front().call->has_failed(); });
  lock.unlock();
  answer_questions();
  std::vector<int> indices;
  for (const auto& [index, wish] : in_hand_) {
    if (wish.call->has_failed()) indices.push_back(index);
  }
  return indices;
}

std::optional<Order> Broker::take() {
  const std::scoped_lock lock(mutex_);
  if (turns_.empty()) return std::nullopt;
  last_index_ = last_index_ % std::numeric_limits<int>::max() + 1;
  Order order = (in_hand_[last_index_] = std::move(turns_.front().front())).order;
  order.index = last_index_;
  turns_.front().pop_front();
  if (!turns_.front().empty()) turns_.push_back(std::move(turns_.front()));
  turns_.pop_front();
  return order;
}

int Broker::waiting() {
  const std::scoped_lock lock(mutex_);
  size_t images = 0;
  for (const auto& wishes : turns_) images += wishes.size();
  return static_cast<int>(images);
}

void Broker::forward(auto news) {
  const Wish& wish = in_hand_.at(news.index);
  news.index = wish.order.index;
  wish.call->post(std::move(news));
}

void Broker::on_start(const ImageStarted& start) { forward(start); }

void Broker::on_steps(const ImageProgress& steps) { forward(steps); }

void Broker::on_picture(ImageResult picture) {
  const int index = picture.index;
  forward(std::move(picture));
  in_hand_.erase(index);
}

void Broker::on_failure(const ImageError& failure) {
  in_hand_.extract(failure.index).mapped().call->fail(failure.error);
}

}  // namespace tandem::python
