// Where the Hugging Face hub and its cache are, by the variables that huggingface_hub reads. It uses no network.
#pragma once

#include <chrono>
#include <filesystem>
#include <string>

namespace tandem {

struct HubSettings {
  static HubSettings from_environment();

  /// With no "/" at its end.
  std::string endpoint = "https://huggingface.co";
  std::filesystem::path cache;
  /// Empty for none.
  std::string token;
  bool offline = false;
  /// How long a server may stay silent when asked about a file, and while sending one.
  std::chrono::seconds metadata_timeout{10};
  std::chrono::seconds download_timeout{30};
  /// The wait before the first retry. It doubles for each further one.
  std::chrono::milliseconds retry_pause{250};
};

}  // namespace tandem
