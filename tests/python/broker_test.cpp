// The faults that the Python tests cannot cause.
#include "native/broker.h"

#include <poll.h>

#include "engine/harness.h"
#include "support/throws.h"

namespace tandem::python {
namespace {

class Brokers : public test::EngineTest {
 protected:
  Brokers() {
    auto made = std::make_unique<test::WatchedBackend>(1);
    backend = made.get();
    backend->slices[0].before_run = [this] {
      if (broken) throw Error("the device has fallen off the bus");
    };
    options.hardware.slices = "cpu:1";
    broker.emplace(options, std::move(made));
  }

  static test::Gallery pictures_of(Call& call, size_t count) {
    test::Gallery gallery;
    while (gallery.pictures.size() < count) {
      pollfd bell{call.descriptor(), POLLIN};
      poll(&bell, 1, -1);
      for (Call::Event& event : call.collect()) {
        if (auto* picture = std::get_if<ImageResult>(&event)) gallery.on_picture(std::move(*picture));
      }
    }
    return gallery;
  }

  std::atomic<bool> broken = false;
  std::optional<Broker> broker;
};

TEST_F(Brokers, PlanAgainWhenAnotherProgramTakesMemory) {
  pictures_of(*broker->draw(requests(1), false), 1);
  backend->slices[0].free_bytes = 8 * kMiB;
  const std::vector<Request> larger = requests(3, {96, 96});
  expect_as_on_one_device(larger, pictures_of(*broker->draw(larger, false), 3));
  EXPECT_LE(backend->slices[0].arena_bytes, 8 * kMiB);

  EXPECT_THROWS(DoesNotFit, pictures_of(*broker->draw(requests(1, {2048, 2048}), false), 1), "needs at least");
  EXPECT_FALSE(broker->has_ended());
}

TEST_F(Brokers, TellEveryCallOfAFailedDevice) {
  pictures_of(*broker->draw(requests(1), false), 1);
  const auto first = broker->draw(requests(1000), false);
  const auto second = broker->draw(requests(1000), false);
  broken = true;
  EXPECT_THROWS(Error, pictures_of(*first, 1000), "fallen off");
  EXPECT_THROWS(Error, pictures_of(*second, 1000), "fallen off");
  EXPECT_TRUE(broker->has_ended());
}

}  // namespace
}  // namespace tandem::python
