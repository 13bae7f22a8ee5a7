#include "formats/image/colour_profile.h"

#include <lcms2.h>

#include <algorithm>
#include <array>
#include <numeric>

#include "base/handle.h"

namespace tandem {
namespace {

using Profile = Handle<cmsHPROFILE, cmsCloseProfile>;
using Transform = Handle<cmsHTRANSFORM, cmsDeleteTransform>;

/// Null where the profile is not for pixels of that format.
Transform transform_to_srgb(const Profile& profile, cmsUInt32Number from, cmsUInt32Number to) {
  if (!profile) return {};
  const Profile srgb(cmsCreate_sRGBProfile());
  return Transform(cmsCreateTransform(profile.get(), from, srgb.get(), to, INTENT_PERCEPTUAL, 0));
}

/// Every maker's copy of sRGB rounds in its own way, and converting would move pixels that must stay exact.
bool is_srgb(const Transform& transform, int channels) {
  constexpr int kStep = 17;
  std::vector<uint8_t> colours;
  for (int red = 0; red < 256; red += kStep) {
    for (int green = 0; green < 256; green += kStep) {
      for (int blue = 0; blue < 256; blue += kStep) {
        const std::array pixel = {red, green, blue, 255};
        colours.insert(colours.end(), pixel.begin(), pixel.begin() + channels);
      }
    }
  }
  std::vector<uint8_t> converted = colours;
  cmsDoTransform(transform.get(), colours.data(), converted.data(), colours.size() / channels);
  constexpr int kRounding = 2;
  return std::ranges::equal(colours, converted, [](int a, int b) { return std::abs(a - b) <= kRounding; });
}

/// CMYK is stored inverted, following Photoshop, so each value is the share of light that the ink lets through.
Raster from_cmyk(const Raster& cmyk, const Profile& profile) {
  const size_t count = cmyk.pixels.size() / 4;
  Raster rgb{cmyk.width, cmyk.height, 3, std::vector<uint8_t>(3 * count)};
  if (const Transform transform = transform_to_srgb(profile, TYPE_CMYK_8_REV, TYPE_RGB_8)) {
    cmsDoTransform(transform.get(), cmyk.pixels.data(), rgb.pixels.data(), count);
    return rgb;
  }
  for (size_t i = 0; i < rgb.pixels.size(); ++i) {
    const uint8_t* pixel = &cmyk.pixels[i / 3 * 4];
    rgb.pixels[i] = (pixel[i % 3] * pixel[3] + 127) / 255;
  }
  return rgb;
}

void convert_greys(Raster& raster, const Transform& transform) {
  std::array<uint8_t, 256> greys{};
  std::iota(greys.begin(), greys.end(), 0);
  std::array<std::array<uint8_t, 3>, 256> colours{};
  cmsDoTransform(transform.get(), greys.data(), colours.data(), greys.size());
  for (size_t at = 0; at < raster.pixels.size(); at += raster.channels) {
    for (size_t channel = 0; channel < 3; ++channel) {
      raster.pixels[at + channel] = colours[raster.pixels[at + channel]][channel];
    }
  }
}

}  // namespace

Raster to_srgb(Raster raster) {
  const std::string& stored = raster.profile;
  const Profile profile(stored.empty() ? nullptr : cmsOpenProfileFromMem(stored.data(), stored.size()));
  if (raster.is_cmyk) return from_cmyk(raster, profile);
  const cmsUInt32Number format = raster.channels == 4 ? TYPE_RGBA_8 : TYPE_RGB_8;
  if (const Transform transform = transform_to_srgb(profile, format, format)) {
    if (is_srgb(transform, raster.channels)) return raster;
    cmsDoTransform(transform.get(), raster.pixels.data(), raster.pixels.data(), raster.pixels.size() / raster.channels);
  } else if (const Transform from_grey = transform_to_srgb(profile, TYPE_GRAY_8, TYPE_RGB_8)) {
    convert_greys(raster, from_grey);
  }
  return raster;
}

}  // namespace tandem
