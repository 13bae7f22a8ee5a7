// Every field and setting of A1111 1.10, Forge, sd-webui-controlnet and ADetailer, and what Tandem does about each. The
// code that obeys a field is elsewhere: server/a1111/ for the API, and parameters_reader.cpp for an image's infotext.
#pragma once

#include <string_view>

namespace tandem {

enum class A1111Scope {
  Body,      ///< Of txt2img and img2img.
  Hires,     ///< The same, but without effect unless `enable_hr` is set.
  Setting,   ///< Of `options` and `override_settings`.
  Unit,      ///< Of a ControlNet unit.
  Detailer,  ///< Of an ADetailer unit.
  Extras,    ///< Of extra-single-image.
  Infotext,  ///< A label in a picture's text.
};

struct A1111Field {
  enum class Verdict {
    Obeyed,
    /// It cannot change the picture beyond rounding, or only together with something that is refused.
    Harmless,
    /// Refused unless it has one of its neutral values.
    Refused,
  };

  A1111Scope scope;
  Verdict verdict;
  /// Each list is separated by "|".
  std::string_view names;
  /// What a picture's text calls them.
  std::string_view labels;
  std::string_view neutral_values;
  /// What Tandem lacks, to follow "Tandem has no".
  std::string_view feature;

  /// `value` is as it would be typed. Letter case and the spelling of a number do not matter.
  bool refuses(std::string_view value) const;
};

/// Null for a name that none of those programs has.
const A1111Field* find_a1111_field(A1111Scope scope, std::string_view name);

}  // namespace tandem
