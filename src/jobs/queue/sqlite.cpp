#include "jobs/queue/sqlite.h"

#include "jobs/api_error.h"

namespace tandem {
namespace {

void check(sqlite3* database, int status) {
  if (status == SQLITE_OK || status == SQLITE_ROW || status == SQLITE_DONE) return;
  const char* file = sqlite3_db_filename(database, "main");
  throw ApiError(ErrorCode::StorageFailed, "{}: {}", file != nullptr ? file : "the queue", sqlite3_errmsg(database));
}

}  // namespace

Cursor::Cursor(sqlite3* database, std::string_view sql) : database_(database) {
  check(database_, sqlite3_prepare_v2(database_, sql.data(), static_cast<int>(sql.size()), statement_.out(), nullptr));
}

bool Cursor::next() {
  const int status = sqlite3_step(statement_.get());
  check(database_, status);
  return status == SQLITE_ROW;
}

std::string Cursor::text(int column) const {
  const auto* first = reinterpret_cast<const char*>(sqlite3_column_text(statement_.get(), column));
  return first != nullptr ? std::string(first, sqlite3_column_bytes(statement_.get(), column)) : "";
}

void Cursor::bind(std::string_view text) {
  // A null pointer would bind NULL.
  check(database_, sqlite3_bind_text64(statement_.get(), ++bound_, text.empty() ? "" : text.data(), text.size(),
                                       SQLITE_TRANSIENT, SQLITE_UTF8));
}

void Cursor::bind(double number) { check(database_, sqlite3_bind_double(statement_.get(), ++bound_, number)); }

void Cursor::bind(int64_t number) { check(database_, sqlite3_bind_int64(statement_.get(), ++bound_, number)); }

Database::Database(const std::filesystem::path& file) {
  constexpr int kBusyTimeoutMs = 5000;  // For when someone has the file open in sqlite3.
  const int status = sqlite3_open(file.c_str(), handle_.out());
  if (status != SQLITE_OK) throw ApiError(ErrorCode::StorageFailed, "{}: {}", file.string(), sqlite3_errstr(status));
  sqlite3_busy_timeout(handle_.get(), kBusyTimeoutMs);
}

void Database::script(const std::string& sql) {
  check(handle_.get(), sqlite3_exec(handle_.get(), sql.c_str(), nullptr, nullptr, nullptr));
}

void Database::set_checkpoint_on_close(bool on) {
  check(handle_.get(), sqlite3_db_config(handle_.get(), SQLITE_DBCONFIG_NO_CKPT_ON_CLOSE, on ? 0 : 1, nullptr));
}

void Database::transaction(const std::function<void()>& body) {
  script("BEGIN IMMEDIATE");
  try {
    body();
    script("COMMIT");
  } catch (...) {
    // After some errors SQLite has rolled back already, and this one fails harmlessly.
    sqlite3_exec(handle_.get(), "ROLLBACK", nullptr, nullptr, nullptr);
    throw;
  }
}

}  // namespace tandem
