#include "cli/progress_bar.h"

#include <sys/ioctl.h>
#include <unistd.h>

#include <algorithm>
#include <cmath>
#include <iostream>
#include <utility>

#include "base/bytes.h"
#include "base/format.h"
#include "base/log.h"
#include "cli/interrupt.h"

namespace tandem::cli {
namespace {

constexpr double kSecondsBetweenFrames = 0.1;
constexpr double kSecondsBetweenLines = 5;
constexpr int kMaxBar = 30;

std::string clock_time(double seconds) {
  const int64_t whole = std::llround(seconds);
  return whole >= 3600 ? formatted("{}:{:02}:{:02}", whole / 3600, whole / 60 % 60, whole % 60)
                       : formatted("{}:{:02}", whole / 60, whole % 60);
}

std::string figures(int64_t done, int64_t total, double rate, ProgressBar::Unit unit) {
  const bool bytes = unit == ProgressBar::Unit::Bytes;
  std::string text = bytes ? format_bytes(done) : std::to_string(done);
  if (total > 0) text += bytes ? " of " + format_bytes(total) : formatted("/{} steps", total);
  if (rate <= 0) return text;
  text += bytes      ? formatted(", {}/s", format_bytes(std::llround(rate)))
          : rate < 1 ? formatted(", {:.1f} s/step", 1 / rate)
                     : formatted(", {:.1f} steps/s", rate);
  return total > 0 ? formatted("{}, {} left", text, clock_time(static_cast<double>(total - done) / rate)) : text;
}

int terminal_columns() {
  winsize size{};
  return ioctl(STDERR_FILENO, TIOCGWINSZ, &size) == 0 && size.ws_col > 0 ? size.ws_col : 80;
}

std::string draw_bar(double fraction, int width) {
  std::string bar;
  for (int i = 0; i < width; ++i) bar += i < std::lround(fraction * width) ? "█" : "░";
  return bar;
}

}  // namespace

void ProgressBar::update(std::string_view label, int64_t done, int64_t total, Unit unit) {
  const std::scoped_lock lock(mutex_);
  if (label != label_) {
    label_ = label;
    first_done_ = done;
    since_start_ = {};
  }
  const bool terminal = !log::line_start().empty();
  if (!log::shows(log::Level::Info) ||
      since_drawn_.seconds() < (terminal ? kSecondsBetweenFrames : kSecondsBetweenLines))
    return;
  since_drawn_ = {};
  const std::string text = figures(done, total, static_cast<double>(done - first_done_) / since_start_.seconds(), unit);
  if (!terminal) return log::info("{}: {}", label, text);

  // A line that wraps could not be redrawn, so the label and then the bar give way.
  const int room = std::max(0, terminal_columns() - static_cast<int>(text.size()) - 3);
  label.remove_prefix(label.size() - std::min<size_t>(label.size(), room));
  const int width = total > 0 ? std::min(kMaxBar, room - static_cast<int>(label.size())) : 0;
  std::cerr << formatted("{}{} {} {}", log::line_start(), label,
                         draw_bar(static_cast<double>(done) / static_cast<double>(std::max<int64_t>(total, 1)), width),
                         text);
  visible_ = true;
}

void ProgressBar::erase() {
  const std::scoped_lock lock(mutex_);
  if (std::exchange(visible_, false)) std::cerr << log::line_start();
}

EngineOptions ProgressBar::showing_downloads(EngineOptions options) {
  options.checkpoint.on_download = [this](std::string_view file, int64_t done, int64_t total) {
    check_interrupt();
    update(file, done, total, Unit::Bytes);
  };
  return options;
}

}  // namespace tandem::cli
