// --data-dir as the server holds it: images/ID/N.png, and uploads/ID/N while a job lasts. A failure to write is an
// ApiError with the code StorageFailed.
#pragma once

#include <vector>

#include "jobs/queue/data_layout.h"

namespace tandem {

class DataFolder : public DataLayout {
 public:
  /// Creates the folder if needed, and locks it for this process. Throws an InputError if another server holds the
  /// lock, or if the folder has jobs' files but no database.
  explicit DataFolder(std::filesystem::path folder);

  /// Whether any job has pictures or uploads here.
  bool has_jobs() const;
  /// Throws the InputError for a database that is lost, with the ways to recover.
  [[noreturn]] void refuse_database(std::string_view reason) const;
  /// Closes all that Tandem keeps here to other users, and the folder itself unless it holds anything else.
  void make_private() const;

  /// When it returns, the file would outlast a power cut.
  void store(const std::filesystem::path& file, std::string_view content) const;

  /// To be held while removing files that a row has named. It is empty while a backup is being taken.
  std::optional<Descriptor> lock_for_removal() const;
  /// The file of this `name`, or if that is empty all of the job's.
  void remove_images(const std::string& job, const std::string& name) const;
  void remove_uploads(const std::string& job) const;
  std::vector<std::string> jobs_with_uploads() const;

  /// Sets some space aside, so that the database can still say that a job failed once the disk is full. Throws
  /// if there is no room beside that.
  void keep_reserve() const;
  void spend_reserve() const;

 private:
  Descriptor lock_;
};

}  // namespace tandem
