// The parts of tandem.lib._native. It is no public interface: the package above it has diffusers' names and habits.
#pragma once

#include <nanobind/nanobind.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/shared_ptr.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/string_view.h>
#include <nanobind/stl/variant.h>
#include <nanobind/stl/vector.h>

#include <functional>

#include "engine/options.h"
#include "formats/image/image.h"
#include "native/gil.h"

namespace tandem::python {

namespace nb = nanobind;

void bind_request(nb::module_& module);
void bind_model(nb::module_& module);
void bind_files(nb::module_& module);
void bind_engine(nb::module_& module);

inline std::string_view view_of(const nb::bytes& bytes) { return {bytes.c_str(), bytes.size()}; }

/// As Pillow's `frombytes` takes it: the size, and RGB.
inline nb::tuple to_python(const Image& image) {
  return nb::make_tuple(nb::make_tuple(image.width, image.height), nb::bytes(image.rgb.data(), image.rgb.size()));
}

/// Runs `work(options)` without the GIL. A download calls `on_download(file, done, total)`, and stops if that raises.
void with_downloads(EngineOptions options, nb::handle on_download,
                    const std::function<void(const EngineOptions&)>& work);

}  // namespace tandem::python
