// Where the Hugging Face hub and its cache are, by the variables that huggingface_hub reads. It uses no network.
#pragma once

#include <chrono>
#include <filesystem>
#include <string>
#include <string_view>

namespace tandem {

constexpr std::string_view kOfficialHub = "https://huggingface.co";

struct HubSettings {
  static HubSettings from_environment();

  /// With no "/" at its end.
  std::string endpoint{kOfficialHub};
  std::filesystem::path cache;
  /// Empty for none.
  std::string token;
  /// The token was saved for the hub and the endpoint is a mirror, which gets it only for a model that it refuses
  /// without.
  bool withholds_token = false;
  bool offline = false;
  /// How long a server may stay silent when asked about a file, and while sending one.
  std::chrono::seconds metadata_timeout{10};
  std::chrono::seconds download_timeout{30};
  /// The wait before the first retry. It doubles for each further one.
  std::chrono::milliseconds retry_pause{250};
};

}  // namespace tandem
