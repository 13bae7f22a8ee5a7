#include "jobs/queue/backup.h"

#include <fcntl.h>
#include <sys/file.h>

#include <algorithm>

#include "base/log.h"
#include "base/system.h"
#include "base/text.h"
#include "jobs/job.h"
#include "jobs/key_file.h"
#include "jobs/queue/schema.h"
#include "request/fields.h"

namespace tandem {
namespace {

namespace fs = std::filesystem;

void check_folders(const DataLayout& source, const DataLayout& target) {
  std::error_code error;
  if (!fs::is_regular_file(source.database(), error))
    throw InputError("--data-dir {}: it has no queue.sqlite, so no server has used it", source.root().string());
  if (target.root().empty()) throw InputError("the backup's folder has no name; give one");
  const fs::path within = fs::relative(target.root(), source.root(), error);
  if (!within.empty() && *within.begin() != "..")
    throw InputError("{} is within the data folder; put the backup elsewhere", target.root().string());
  // A disk that is mounted for the backup has this one entry.
  const auto is_in_the_way = [](const fs::directory_entry& entry) { return entry.path().filename() != "lost+found"; };
  if (std::ranges::any_of(fs::directory_iterator(target.root(), error), is_in_the_way))
    throw InputError("{} is not empty, and a backup replaces nothing; name a new folder", target.root().string());
}

void copy_database(const DataLayout& source, const fs::path& target) {
  std::error_code absent;
  const bool has_log = fs::exists(source.database().string() + "-wal", absent);
  Database database(source.database());
  database.set_checkpoint_on_close(!has_log);
  check_version(database.integer("PRAGMA user_version"), source.database());
  // SQLite would take a name that begins with "file:" for a URI.
  database.run("VACUUM INTO ?", fs::absolute(target).string());
  close_to_others(target);
}

class Copier {
 public:
  Copier(const DataLayout& source, const DataLayout& target) : source_(source), target_(target) {}

  BackupSummary copy_files_of(Database& snapshot) {
    if (KeyFile(source_).exists()) copy(source_.keys(), target_.keys());
    for (Cursor job = snapshot.query("SELECT id, format, finished IS NULL, request FROM jobs"); job.next();) {
      ++summary_.jobs;
      const std::string id = job.text(0);
      const std::string format = job.text(1);
      if (!DataLayout::is_id(id) || format.find('/') != std::string::npos) continue;
      for (Cursor image = snapshot.query("SELECT position FROM images WHERE job = ?", id); image.next();) {
        const auto index = static_cast<int>(image.integer(0));
        copy(source_.image(id, index, format), target_.image(id, index, format));
      }
      const size_t uploads = job.integer(2) != 0 ? uploads_of(job.text(3)) : 0;
      for (size_t index = 0; index < uploads; ++index) copy(source_.upload(id, index), target_.upload(id, index));
    }
    return summary_;
  }

 private:
  static size_t uploads_of(const std::string& stored_request) {
    try {
      Request request = request_from(Json::parse(stored_request), [](size_t) { return std::string(); });
      return attachments_of(request).size();
    } catch (const std::exception&) {
      return 0;  // The job fails when its turn comes, here as in the source.
    }
  }

  void copy(const fs::path& from, const fs::path& to) {
    std::error_code error;
    if (!fs::exists(from, error) && !error) {
      log::warn("{} is missing", from.string());
      ++summary_.lost_files;
      return;
    }
    make_folder(to.parent_path());
    close_to_others(to.parent_path());
    if (!fs::copy_file(from, to, error))
      throw Error("cannot copy {} to {}: {}", from.string(), to.string(), error.message());
    ++summary_.files;
    summary_.bytes += static_cast<int64_t>(fs::file_size(to));
  }

  const DataLayout& source_;
  const DataLayout& target_;
  BackupSummary summary_;
};

/// One call for the whole filesystem is far quicker than one for each picture.
void sync_filesystem(const fs::path& folder) {
  const Descriptor open(::open(folder.c_str(), O_RDONLY | O_DIRECTORY | O_CLOEXEC));
  if (!open || syncfs(open.get()) != 0) throw Error("cannot write {}: {}", folder.string(), system_message(errno));
}

}  // namespace

BackupSummary back_up(const DataLayout& source, const DataLayout& target) {
  check_folders(source, target);
  for (const fs::path& folder : {target.root(), target.images(), target.uploads()}) {
    make_folder(folder);
    close_to_others(folder);
  }
  // The server removes no file while this is held, so all that the snapshot names stays.
  const auto lock = lock_folder(source.images(), LOCK_SH);
  // It marks the folder as unfinished from the start.
  File::edit(target.partial_database());
  copy_database(source, target.partial_database());

  BackupSummary summary;
  {
    Database snapshot(target.partial_database());
    if (snapshot.integer("SELECT 1 FROM pragma_table_info('jobs') WHERE name = 'private'") != 0)
      snapshot.script("PRAGMA foreign_keys = ON; PRAGMA secure_delete = ON; DELETE FROM jobs WHERE private");
    summary = Copier(source, target).copy_files_of(snapshot);
  }
  summary.bytes += static_cast<int64_t>(fs::file_size(target.partial_database()));
  sync_filesystem(target.root());
  fs::rename(target.partial_database(), target.database());
  sync_folder(target.root());
  return summary;
}

}  // namespace tandem
