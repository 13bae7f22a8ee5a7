// Tells models apart by content, wherever they lie and whatever they are called.
#pragma once

#include <cstdint>
#include <string>

namespace tandem {

// `model` is a file, a folder, "miniature" or a name on the hub. Of a folder, the files that count are its weights,
// configs and vocabularies. A name on the hub stands for itself.

/// Quick, so that few models need be read.
int64_t size_of_model(const std::string& model);
/// Thread-safe. A file is read once: its SHA-256 is kept in the user's cache for as long as it is unchanged.
std::string fingerprint_of_model(const std::string& model);

}  // namespace tandem
