#include "jobs/queue/sqlite.h"

#include "jobs/api_error.h"

namespace tandem {
namespace {

/// For when someone has the file open in sqlite3.
constexpr int kBusyTimeoutMs = 5000;
/// The server's own reads are brief, but a backup's is not.
constexpr int kCheckpointTimeoutMs = 50;

}  // namespace

Cursor::Cursor(const Database& database, std::string_view sql) : database_(&database) {
  database.check(
      sqlite3_prepare_v2(database.handle_.get(), sql.data(), static_cast<int>(sql.size()), statement_.out(), nullptr));
}

bool Cursor::next() {
  const int status = sqlite3_step(statement_.get());
  database_->check(status);
  return status == SQLITE_ROW;
}

std::string Cursor::text(int column) const {
  const auto* first = reinterpret_cast<const char*>(sqlite3_column_text(statement_.get(), column));
  return first != nullptr ? std::string(first, sqlite3_column_bytes(statement_.get(), column)) : "";
}

void Cursor::bind(std::string_view text) {
  // A null pointer would bind NULL.
  database_->check(sqlite3_bind_text64(statement_.get(), ++bound_, text.empty() ? "" : text.data(), text.size(),
                                       SQLITE_TRANSIENT, SQLITE_UTF8));
}

void Cursor::bind(double number) { database_->check(sqlite3_bind_double(statement_.get(), ++bound_, number)); }

void Cursor::bind(int64_t number) { database_->check(sqlite3_bind_int64(statement_.get(), ++bound_, number)); }

Database::Database(const std::filesystem::path& file, Mode mode) {
  const int flags = mode == Mode::ReadOnly ? SQLITE_OPEN_READONLY : SQLITE_OPEN_READWRITE | SQLITE_OPEN_CREATE;
  const int status = sqlite3_open_v2(std::filesystem::absolute(file).c_str(), handle_.out(), flags, nullptr);
  if (status != SQLITE_OK) throw ApiError(ErrorCode::StorageFailed, "{}: {}", file.string(), sqlite3_errstr(status));
  sqlite3_busy_timeout(handle_.get(), kBusyTimeoutMs);
}

void Database::check(int status) const {
  if (status == SQLITE_OK || status == SQLITE_ROW || status == SQLITE_DONE) return;
  const char* file = sqlite3_db_filename(handle_.get(), "main");
  const std::string message = formatted("{}: {}", file != nullptr ? file : "the queue", sqlite3_errmsg(handle_.get()));
  const bool is_lasting = status == SQLITE_CORRUPT || status == SQLITE_NOTADB ||
                          sqlite3_extended_errcode(handle_.get()) == SQLITE_IOERR_READ;
  if (on_fault_) on_fault_(message, is_lasting);
  throw ApiError(ErrorCode::StorageFailed, "{}", message);
}

bool Database::empty_log() {
  sqlite3_busy_timeout(handle_.get(), kCheckpointTimeoutMs);
  const int status = sqlite3_wal_checkpoint_v2(handle_.get(), "main", SQLITE_CHECKPOINT_TRUNCATE, nullptr, nullptr);
  sqlite3_busy_timeout(handle_.get(), kBusyTimeoutMs);
  if (status != SQLITE_BUSY) check(status);
  return status == SQLITE_OK;
}

bool Database::has_moved() const {
  int moved = 0;
  sqlite3_file_control(handle_.get(), "main", SQLITE_FCNTL_HAS_MOVED, &moved);
  return moved != 0;
}

void Database::script(const std::string& sql) {
  check(sqlite3_exec(handle_.get(), sql.c_str(), nullptr, nullptr, nullptr));
}

void Database::set_checkpoint_on_close(bool on) {
  check(sqlite3_db_config(handle_.get(), SQLITE_DBCONFIG_NO_CKPT_ON_CLOSE, on ? 0 : 1, nullptr));
}

void Database::transaction(const std::function<void()>& body) {
  script("BEGIN IMMEDIATE");
  try {
    body();
    script("COMMIT");
  } catch (...) {
    roll_back();
    throw;
  }
}

void Database::roll_back() noexcept { sqlite3_exec(handle_.get(), "ROLLBACK", nullptr, nullptr, nullptr); }

}  // namespace tandem
