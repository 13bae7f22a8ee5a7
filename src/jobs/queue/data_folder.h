// The files of --data-dir, beside the database: images/ID/N.png, and uploads/ID/N while a job lasts. A failure to write
// is an ApiError with the code StorageFailed.
#pragma once

#include <functional>

#include "formats/file.h"

namespace tandem {

class DataFolder {
 public:
  /// Creates the folder if needed, and locks it for this process. Throws an InputError if another server holds the
  /// lock, or if the folder has jobs' files but no database.
  explicit DataFolder(std::filesystem::path root);

  static std::string new_id();

  /// Whether any job has pictures or uploads here.
  bool has_jobs() const;
  /// Throws the InputError for a database that is lost, with the ways to recover.
  [[noreturn]] void refuse_database(std::string_view reason) const;
  /// Closes all that Tandem keeps here to other users, and the folder itself unless it holds anything else.
  void make_private() const;

  std::filesystem::path database() const { return root_ / "queue.sqlite"; }
  std::filesystem::path image(const std::string& job, int index, std::string_view extension) const;
  std::filesystem::path upload(const std::string& job, size_t index) const;

  /// When it returns, the file would outlast a power cut.
  void store(const std::filesystem::path& file, std::string_view content) const;
  /// Returns the bytes that it freed.
  int64_t remove_image(const std::string& job, int index, std::string_view extension) const;
  void remove_images(const std::string& job) const;
  void remove_uploads(const std::string& job) const;
  /// Cleans up the uploads that a killed server left behind.
  void remove_uploads_unless(const std::function<bool(const std::string& job)>& is_needed) const;

  /// Sets some space aside, so that the database can still say that a job failed once the disk is full.
  void keep_reserve() const;
  void spend_reserve() const;

 private:
  std::filesystem::path root_;
  Descriptor lock_;
};

}  // namespace tandem
