#include "request/grid.h"

#include <algorithm>

#include "base/error.h"
#include "base/text.h"
#include "request/json.h"
#include "request/later_passes.h"

namespace tandem {
namespace {

constexpr std::string_view kReplace = "replace";

/// A value in double quotes may hold commas.
std::vector<std::string> split_values(std::string_view text) {
  std::vector<std::string> values(1);
  bool is_quoted = false;
  for (const char c : text) {
    if (c == '"') is_quoted = !is_quoted;
    if (c == ',' && !is_quoted) {
      values.emplace_back();
    } else if (c != '"') {
      values.back() += c;
    }
  }
  if (is_quoted) throw InputError("a quotation mark is not closed");
  for (std::string& value : values) value = std::string(trim(value));
  return values;
}

Grid::Axis parse_axis(std::string_view text) {
  const size_t sign = text.find('=');
  if (sign == std::string_view::npos) throw InputError("expected an option and its values, such as steps=20,30");
  const std::string_view name = text.substr(0, sign);
  Grid::Axis axis{to_lower(trim(name)) == kReplace ? nullptr : &field_for(name), split_values(text.substr(sign + 1))};
  if (axis.field != nullptr && (axis.field->name == "grid" || axis.field->name == "count")) {
    throw InputError("a grid cannot vary {}", axis.field->name);
  }
  return axis;
}

bool replace_all(std::string& text, const std::string& word, const std::string& other) {
  std::string result;
  size_t done = 0;
  for (size_t at = 0; (at = text.find(word, done)) != std::string::npos && result.size() <= kMaxPromptBytes;
       done = at + word.size())
    result.append(text, done, at - done).append(other);
  text = result.append(text, done);
  return done > 0;
}

void replace_in_prompts(Request& request, const std::string& word, const std::string& other) {
  const bool in_negative = !word.empty() && request.negative && replace_all(*request.negative, word, other);
  if ((word.empty() || !replace_all(request.prompt, word, other)) && !in_negative) {
    throw InputError("the first value to replace, {}, is in neither prompt", quote(word));
  }
}

/// Lets an axis have a cell without a later pass, whose options then do not count.
void drop_pass_if_off(Request& r, std::string_view axis) {
  if (axis == "redraw" && r.redraw == 0) clear_redraw(r);
  if (axis == "detailer" && !r.detailer) clear_detailer(r);
}

}  // namespace

std::string Grid::Axis::label(size_t index) const {
  return field == nullptr ? values.at(index) : formatted("{} {}", field->name, values.at(index));
}

Grid::Grid(const Request& request) : request_(request) {
  for (const GridAxis& given : request.grid) {
    try {
      Axis axis = parse_axis(given.text);
      if (axis.field != nullptr && std::ranges::count(axes_, axis.field, &Axis::field) > 0) {
        throw InputError("another axis varies that already");
      }
      axes_.push_back(std::move(axis));
      if (cells() > kMaxGridCells)
        throw InputError("that makes {} pictures, and the limit is {}", cells(), kMaxGridCells);
    } catch (const InputError& reason) {
      throw InputError("grid {}: {}", quote(given.text), reason.what());
    }
  }
}

int Grid::cells() const {
  size_t count = 1;
  for (const Axis& axis : axes_) count *= axis.values.size();
  return static_cast<int>(count);
}

Request Grid::cell(int index) const {
  Request request = request_;
  request.grid.clear();
  request.count = 1;
  std::vector<std::pair<const Axis*, const std::string*>> chosen;
  for (const Axis& axis : axes_) {
    chosen.emplace_back(&axis, &axis.values[index % axis.values.size()]);
    index /= static_cast<int>(axis.values.size());
  }
  // In the table's order, and then the replacements.
  std::ranges::stable_sort(chosen, {},
                           [](const auto& each) { return std::pair(each.first->field == nullptr, each.first->field); });
  for (const auto& [axis, value] : chosen) {
    if (axis->field == nullptr) {
      replace_in_prompts(request, axis->values.front(), *value);
      continue;
    }
    axis->field->set(request, *value, std::max<size_t>(axis->field->count(request), 1) - 1);
    if (axis->field->name == "seed" && !request.seed) throw InputError("seed -1: give each cell its seed");
  }
  for (const Axis& axis : axes_) {
    if (axis.field != nullptr) drop_pass_if_off(request, axis.field->name);
  }
  return request;
}

void check_grid(const Request& request) {
  const Grid grid(request);
  if (request.count > 1 && request.count != grid.cells()) {
    throw InputError("a grid has one image in each cell; in place of count, add an axis such as seed=1,2,3");
  }
  try {
    for (int i = 0; i < grid.cells(); ++i) check(grid.cell(i));
  } catch (const InputError& reason) {
    throw InputError("grid: {}", reason.what());
  }
}

}  // namespace tandem
