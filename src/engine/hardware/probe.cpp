#include "engine/hardware/probe.h"

#include <algorithm>
#include <cmath>
#include <future>
#include <limits>
#include <nlohmann/json.hpp>
#include <numeric>
#include <random>

#include "backend/host_buffer.h"
#include "backend/no_kernel.h"
#include "base/config.h"
#include "base/error.h"
#include "base/format.h"
#include "base/log.h"
#include "base/parallel.h"
#include "base/system.h"
#include "graph/ops.h"
#include "graph/passes.h"
#include "plan/plan.h"

namespace tandem {

NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Rates, linear, conv, attention, memory, upload, download, launch_seconds, fp32, bf16,
                                   fp8, int8, long_attention, least_rows, copy_seconds)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(HostRates, upload, download, issue_seconds, shared_issue_seconds)

namespace {

constexpr int kTrials = 3;
constexpr int kRepeats = 4;
constexpr const char* kPinningKey = "pinning";
constexpr int64_t kDiskSampleBytes = 512 * kMiB;

enum Sample : uint8_t { Launch, Linear, Conv, Attention, Memory, Fp32, Bf16, Fp8, Int8, Band, LongAttention };

/// The Band sample has this part of the Linear one's rows, as one CFG branch has on each of four devices.
constexpr int64_t kBandDivisor = 8;

/// A stage for each Sample. On a GPU the shapes are those of SDXL's deepest level at 1024x1024, where most time goes.
Graph sample_graph(const DeviceInfo& device) {
  const bool gpu = device.is_gpu;
  const int64_t width = gpu ? 1280 : 128;
  const int64_t side = gpu ? 32 : 12;
  const DType dtype = gpu ? DType::F16 : DType::F32;
  Builder builder;
  const Scope s = builder.component("probe", {dtype, dtype});
  const Value image = builder.input("", dtype, {2, side, side, width});
  const Value tokens = image.reshape({2, side * side, width});
  const Value wide = builder.input("", dtype, {2, side * side, 4 * width});

  builder.begin_stage("launch");
  for (int i = 0; i < 16; ++i) silu(tokens.slice(0, 0, 1).slice(1, 0, 1));
  const auto linears = [&](const Scope& layers, int64_t divisor = 1) {
    const auto some_rows = [&](const Value& x) {
      return x.reshape({1, 2 * side * side, x.channels()}).slice(1, 0, 2 * side * side / divisor);
    };
    linear(layers["square"], some_rows(tokens), width) + some_rows(tokens);
    linear(layers["up"], some_rows(tokens), 4 * width);
    linear(layers["down"], some_rows(wide), width) + some_rows(tokens);
  };
  builder.begin_stage("linear");
  linears(s);
  builder.begin_stage("conv");
  conv(s["conv"], image, width);
  builder.begin_stage("attention");
  attention(tokens, tokens, tokens, width / 64);
  builder.begin_stage("memory");
  (wide * gelu(wide));
  layer_norm(s["layer"], tokens, 1e-5F);
  silu(group_norm(s["group"], image, 32, 1e-5F));
  builder.begin_stage("fp32");
  linear(builder.component("fp32", {}), builder.input("", DType::F32, {1, side * side, width}), width);
  builder.begin_stage("bf16");
  if (gpu && device.capabilities.bf16) {
    linear(builder.component("bf16", {DType::BF16, DType::BF16}), builder.input("", DType::BF16, tokens.shape()),
           2 * width);
  }
  builder.begin_stage("fp8");
  if (gpu && device.capabilities.fp8) linears(builder.component("fp8", {dtype, dtype, DType::F8}));
  builder.begin_stage("int8");
  if (gpu) linears(builder.component("int8", {dtype, dtype, DType::R8}));
  builder.begin_stage("band");
  if (gpu) linears(s, kBandDivisor);
  builder.begin_stage("long attention");
  if (gpu) {
    const Value sequence = wide.slice(0, 0, 1).reshape({1, 4 * side * side, width});
    attention(sequence, sequence, sequence, width / 64);
  }

  Graph graph = builder.finish();
  fuse(graph, [&](int) { return device.capabilities.fusions; });
  return graph;
}

template <class Workload>
double least_seconds(Device& device, Workload work) {
  double least = std::numeric_limits<double>::max();
  for (int trial = 0; trial < kTrials; ++trial) {
    const Stopwatch watch;
    work();
    device.synchronize();
    least = std::min(least, watch.seconds());
  }
  return least;
}

/// How many times longer a program takes once the card has reached its power limit and lowered its clock.
double sustained_slowdown(Device& device, const Program& program) {
  constexpr double kSettlingSeconds = 0.3, kTimedSeconds = 0.05;
  const auto run = [&](int64_t times) {
    for (int64_t i = 0; i < times; ++i) device.run(program);
  };
  const double burst = least_seconds(device, [&] { run(kRepeats); }) / kRepeats;
  run(std::llround(kSettlingSeconds / burst));
  device.synchronize();
  const int64_t times = std::llround(std::ceil(kTimedSeconds / burst));
  return std::max(1.0, least_seconds(device, [&] { run(times); }) / static_cast<double>(times) / burst);
}

/// Zeros would flatter the device: it draws less power on them, and so runs faster.
void fill_with_noise(Device& device, const Buffer& host, DType dtype) {
  std::mt19937 random(std::random_device{}());
  std::vector<float> noise(host.bytes / size_of(dtype));
  for (float& value : noise) value = std::uniform_real_distribution(-0.05F, 0.05F)(random);
  convert(noise.data(), DType::F32, host.data, dtype, std::ssize(noise));
  for (int64_t offset = 0; offset + host.bytes <= device.arena().bytes; offset += host.bytes) {
    device.copy(Stream::Compute, host, device.arena().slice(offset, host.bytes));
  }
  device.synchronize();
}

/// Solves `Rates::least_rows` for a band that is so many times slower for each row.
double least_rows(double slowdown) {
  constexpr double kMaxSlowdown = kBandDivisor - 1;
  const double squared = std::pow(std::clamp(slowdown, 1.0, kMaxSlowdown), 2);
  return kProbedRows * std::sqrt((squared - 1) / (kBandDivisor * kBandDivisor - squared));
}

/// A third of the time of a round trip: from the compute stream down to the host, up again, and back to that stream.
double measure_copy_seconds(Device& device, const Program& least_program, const Buffer& host) {
  constexpr int kRoundTrips = 16;
  const Buffer staging = host.slice(0, kAlignment);
  const Buffer own = device.arena().slice(0, kAlignment);
  const std::array events = {device.make_event(), device.make_event(), device.make_event()};
  const double seconds = least_seconds(device, [&] {
    for (int trip = 0; trip < kRoundTrips; ++trip) {
      device.run(least_program);
      device.record(Stream::Compute, *events[0]);
      device.wait(Stream::Download, *events[0]);
      device.copy(Stream::Download, own, staging);
      device.record(Stream::Download, *events[1]);
      device.wait(Stream::Exchange, *events[1]);
      device.copy(Stream::Exchange, staging, own);
      device.record(Stream::Exchange, *events[2]);
      device.wait(Stream::Compute, *events[2]);
    }
  });
  return seconds / kRoundTrips / 3;
}

/// What a slow link can carry in a hundredth of a second, and otherwise all of `bytes`.
int64_t sample_bytes(int64_t bytes, double link_limit) {
  return link_limit > 0 ? std::clamp<int64_t>(std::llround(link_limit / 100), 1, bytes) : bytes;
}

std::optional<Rates> measure(Device& device, Backend& backend, int64_t limit_bytes, double link_limit) {
  const Capabilities& can = device.info().capabilities;
  const Graph graph = sample_graph(device.info());
  std::vector<int64_t> offsets;
  int64_t bytes = 0;
  for (const Tensor& tensor : graph.tensors)
    offsets.push_back(std::exchange(bytes, round_up(bytes + tensor.bytes(), kAlignment)));
  int64_t workspace = 0;
  for (const Op& op : graph.ops) workspace = std::max(workspace, workspace_for(op, can));
  if (round_up(bytes + workspace, can.page_bytes) + can.context_bytes > limit_bytes) return std::nullopt;
  device.resize_arena(bytes + workspace);

  const HostBuffer host(backend, std::min(8 * kMiB, bytes / 4 / kAlignment * kAlignment));
  fill_with_noise(device, host.buffer(), graph.tensors.front().dtype);
  const auto at = [&](const View& view) {
    return view ? device.arena().slice(offsets[view.tensor] + view.range().begin, view.range().size()) : Buffer();
  };

  const auto calls_of = [&](std::initializer_list<Sample> samples) {
    std::vector<Call> calls;
    for (int repeat = 0; repeat < kRepeats; ++repeat) {
      for (const Op& op : graph.ops) {
        if (std::ranges::count(samples, op.stage) == 0 || op.kind == OpKind::Quantise) continue;
        Call& call = calls.emplace_back(Call{.op = &op, .output = at(op.output)});
        std::ranges::transform(op.inputs, std::back_inserter(call.inputs), at);
      }
    }
    return calls;
  };

  Rates rates;
  const auto rate_of = [&](Sample sample) {
    const std::vector<Call> calls = calls_of({sample});
    double amount = 0;
    for (const Call& call : calls) {
      amount += sample == Launch ? 1 : sample == Memory ? static_cast<double>(bytes_moved(*call.op)) : flops(*call.op);
    }
    const auto program = device.compile(calls, device.arena().slice(bytes, workspace));
    const double seconds = least_seconds(device,
                                         [&] {
                                           for (int i = 0; i < kRepeats; ++i) device.run(*program);
                                         }) /
                           kRepeats;
    return amount / std::max(seconds / 2, seconds - static_cast<double>(calls.size()) * rates.launch_seconds);
  };
  rates.launch_seconds = 1 / rate_of(Launch);
  rates.linear = rate_of(Linear);
  rates.conv = rate_of(Conv);
  rates.attention = rate_of(Attention);
  rates.memory = rate_of(Memory);
  if (device.info().is_gpu) {
    rates.fp32 = rate_of(Fp32);
    if (can.bf16) rates.bf16 = rate_of(Bf16);
    // No library stands in for an 8-bit kernel that the tuner finds wrong, and that must not stop other precisions.
    const auto optional_rate = [&](Sample sample) {
      try {
        return rate_of(sample);
      } catch (const NoKernel& error) {
        log::debug("{}", error.what());
        return 0.0;
      }
    };
    if (can.fp8) rates.fp8 = optional_rate(Fp8);
    rates.int8 = optional_rate(Int8);
    rates.long_attention = rate_of(LongAttention);
    rates.least_rows = least_rows(rates.linear / rate_of(Band));
    const double slowdown = sustained_slowdown(
        device, *device.compile(calls_of({Linear, Conv, Attention}), device.arena().slice(bytes, workspace)));
    log::debug("sustained work takes {:.2f} times as long as a burst", slowdown);
    for (double* rate : {&rates.linear, &rates.conv, &rates.attention, &rates.long_attention, &rates.fp32, &rates.bf16,
                         &rates.fp8, &rates.int8}) {
      *rate /= slowdown;
    }
  }
  const Op& least_op = graph.ops.front();
  const Call least_call{&least_op, {at(least_op.inputs[0])}, at(least_op.output)};
  rates.copy_seconds = measure_copy_seconds(
      device, *device.compile({&least_call, 1}, device.arena().slice(bytes, workspace)), host.buffer());

  const int64_t size = sample_bytes(host.buffer().bytes, link_limit);
  const auto link_rate = [&](Stream stream, const Buffer& from, const Buffer& to) {
    const auto copies = [&] {
      for (int i = 0; i < kRepeats; ++i) device.copy(stream, from.slice(0, size), to.slice(0, size));
    };
    return static_cast<double>(size * kRepeats) / least_seconds(device, copies);
  };
  rates.upload = link_rate(Stream::Upload, host.buffer(), device.arena());
  rates.download = link_rate(Stream::Download, device.arena(), host.buffer());
  return rates;
}

/// The time that `work` takes on all the devices at once, each with a thread. It leaves out what the devices then
/// still have to do, unless `work` waits for that.
template <class Work>
double seconds_side_by_side(std::span<Device* const> devices, Work work) {
  double least = std::numeric_limits<double>::max();
  for (int trial = 0; trial < kTrials; ++trial) {
    const Stopwatch watch;
    std::vector<std::future<void>> threads;
    for (size_t i = 0; i < devices.size(); ++i) threads.push_back(std::async(std::launch::async, work, i));
    for (std::future<void>& thread : threads) thread.get();
    least = std::min(least, watch.seconds());
    for (Device* device : devices) device->synchronize();
  }
  return least;
}

HostRates measure_host(std::span<Device* const> devices, Backend& backend, double link_limit) {
  constexpr int kCopies = 16;
  constexpr int kInstructions = 256;
  // Every device that is open has room for its workspace, which is more than this.
  const int64_t room = devices.front()->info().is_gpu ? 8 * kMiB : 256 * kKiB;
  const int64_t size = sample_bytes(room, link_limit / kRepeats);
  const HostBuffer host(backend, size * std::ssize(devices));
  std::vector<std::unique_ptr<Event>> events;
  for (Device* device : devices) {
    device->resize_arena(size);
    events.push_back(device->make_event());
  }
  const auto copy = [&](size_t i, Stream stream, int64_t bytes) {
    const Buffer staging = host.buffer().slice(static_cast<int64_t>(i) * size, bytes);
    const Buffer own = devices[i]->arena().slice(0, bytes);
    devices[i]->copy(stream, stream == Stream::Download ? own : staging, stream == Stream::Download ? staging : own);
  };
  const auto link_rate = [&](Stream stream) {
    const double seconds = seconds_side_by_side(devices, [&](size_t i) {
      for (int repeat = 0; repeat < kCopies; ++repeat) copy(i, stream, size);
      devices[i]->synchronize();
    });
    return static_cast<double>(kCopies * host.buffer().bytes) / seconds;
  };
  const auto issue = [&](size_t i) {
    for (int index = 0; index < kInstructions; ++index) {
      const Stream stream = index % 2 == 0 ? Stream::Download : Stream::Exchange;
      devices[i]->wait(stream, *events[i]);
      copy(i, stream, 1);
      devices[i]->record(stream, *events[i]);
    }
  };
  return {.upload = link_rate(Stream::Upload),
          .download = link_rate(Stream::Download),
          .issue_seconds = seconds_side_by_side(devices.first(1), issue) / kInstructions,
          .shared_issue_seconds =
              seconds_side_by_side(devices, issue) / static_cast<double>(kInstructions * devices.size())};
}

/// Reads as loading weights does: a buffer at a time, each in pieces on several threads.
double measure_disk(const File& file) {
  constexpr int64_t kBuffer = 32 * kMiB;
  file.drop_from_cache(0, kDiskSampleBytes);
  const Stopwatch watch;
  for (int64_t offset = 0; offset < kDiskSampleBytes; offset += kBuffer) {
    parallel_for(kBuffer, kMiB, [&](int64_t begin, int64_t end) {
      std::vector<std::byte> piece(end - begin);
      file.read(offset + begin, piece);
    });
  }
  return kDiskSampleBytes / watch.seconds();
}

bool copy_arrives(Device& from, Device& to, Backend& backend) {
  constexpr int64_t kBytes = 256 * kKiB;
  const HostBuffer host(backend, 2 * kBytes);
  const Buffer sent = host.buffer().slice(0, kBytes);
  const Buffer received = host.buffer().slice(kBytes, kBytes);
  std::iota(sent.as<uint32_t>(), received.as<uint32_t>(), std::random_device{}());

  from.resize_arena(kBytes);
  to.resize_arena(kBytes);
  from.copy(Stream::Download, sent, from.arena().slice(0, kBytes));
  from.copy(Stream::Download, from.arena().slice(0, kBytes), to.arena().slice(0, kBytes));
  from.synchronize();
  to.copy(Stream::Download, to.arena().slice(0, kBytes), received);
  to.synchronize();
  return std::equal(sent.data, received.data, received.data);
}

bool is_sane(double rate) { return rate >= 1; }
bool is_sane(const HostRates& r) { return is_sane(std::min(r.upload, r.download)); }
bool is_sane(const Rates& r) {
  return is_sane(std::min({r.linear, r.conv, r.attention, r.memory, r.upload, r.download}));
}

std::string key_of(const DeviceInfo& device, double link_limit) {
  return formatted("{} {}", device.fingerprint, link_limit);
}

std::filesystem::path file_for(const std::filesystem::path& folder, const std::string& key) {
  return folder / formatted("{:016x}.json", std::hash<std::string>()(formatted("{} {}", version(), key)));
}

/// The value kept under `key`, or else what `measure` gives, which is then kept if it is `typical`.
template <class T, class Measure>
std::optional<T> cached(const std::filesystem::path& folder, const std::string& key, bool typical, Measure measure) {
  const auto file = file_for(folder, key);
  try {
    if (const auto value = parse_json(read_text(file, kMiB), file.string()).get<T>(); is_sane(value)) return value;
  } catch (const std::exception& error) {
    log::debug("measuring {}: {}", key, error.what());
  }
  const std::optional<T> value = measure();
  if (!value || !typical) return value;
  const std::string text = nlohmann::json(*value).dump();
  log::debug("measured {}", text);
  try {
    make_folder(folder);
    write_atomically(file, text);
  } catch (const Error& error) {
    log::debug("the measurement is not kept: {}", error.what());
  }
  return value;
}

}  // namespace

std::optional<Rates> probe_rates(Device& device, Backend& backend, int64_t limit_bytes, double link_limit,
                                 const std::filesystem::path& cache_folder) {
  const auto rates = cached<Rates>(cache_folder, key_of(device.info(), link_limit), !device.info().busy,
                                   [&] { return measure(device, backend, limit_bytes, link_limit); });
  device.resize_arena(0);
  return rates;
}

HostRates probe_host(std::span<Device* const> devices, Backend& backend, double link_limit,
                     const std::filesystem::path& cache_folder) {
  std::string key = "together:";
  for (const Device* device : devices) key += " " + key_of(device->info(), link_limit);
  const bool is_busy = std::ranges::any_of(devices, [](const Device* device) { return device->info().busy; });
  const auto rates = cached<HostRates>(cache_folder, key, !is_busy,
                                       [&] { return std::optional(measure_host(devices, backend, link_limit)); });
  for (Device* device : devices) device->resize_arena(0);
  return rates.value_or(HostRates());
}

void forget_probe(const DeviceInfo& device, double link_limit, const std::filesystem::path& cache_folder) {
  std::error_code ignored;
  std::filesystem::remove(file_for(cache_folder, key_of(device, link_limit)), ignored);
}

void keep_pinning_limit(int64_t bytes, const std::filesystem::path& cache_folder) {
  cached<double>(cache_folder, kPinningKey, /*typical=*/true, [&] { return static_cast<double>(bytes); });
}

std::optional<int64_t> kept_pinning_limit(const std::filesystem::path& cache_folder) {
  return cached<double>(cache_folder, kPinningKey, /*typical=*/false, [] { return std::nullopt; });
}

void forget_pinning_limit(const std::filesystem::path& cache_folder) {
  std::error_code ignored;
  std::filesystem::remove(file_for(cache_folder, kPinningKey), ignored);
}

std::optional<double> probe_disk(const File& file, const std::filesystem::path& cache_folder) {
  if (file.size() < kDiskSampleBytes) return std::nullopt;
  return cached<double>(cache_folder, std::filesystem::absolute(file.path()), /*typical=*/true,
                        [&] { return measure_disk(file); });
}

bool probe_peer(Device& from, Device& to, Backend& backend) {
  std::string fault = "they lose data";
  try {
    if (!from.connect(to)) return false;
    if (copy_arrives(from, to, backend)) return true;
  } catch (const Error& error) {
    fault = error.what();
  }
  log::warn("copies from device {} to device {} will go through the host, as direct ones fail: {}", from.info().id,
            to.info().id, fault);
  return false;
}

}  // namespace tandem
