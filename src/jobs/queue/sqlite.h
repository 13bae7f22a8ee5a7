// SQLite's C API with RAII and exceptions. It knows no table. A failure is an ApiError with the code StorageFailed.
#pragma once

#include <sqlite3.h>

#include <filesystem>
#include <functional>
#include <optional>
#include <string>
#include <string_view>

#include "base/handle.h"

namespace tandem {

class Cursor {
 public:
  /// Moves to the next row, at the start to the first.
  bool next();

  bool is_null(int column) const { return sqlite3_column_type(statement_.get(), column) == SQLITE_NULL; }
  int64_t integer(int column) const { return sqlite3_column_int64(statement_.get(), column); }
  double real(int column) const { return sqlite3_column_double(statement_.get(), column); }
  std::string text(int column) const;

 private:
  friend class Database;
  Cursor(sqlite3* database, std::string_view sql);

  void bind(std::string_view text);
  void bind(double number);
  void bind(int64_t number);
  void bind(int number) { bind(int64_t{number}); }

  sqlite3* database_;
  Handle<sqlite3_stmt*, sqlite3_finalize> statement_;
  int bound_ = 0;
};

/// For one thread at a time.
class Database {
 public:
  /// Creates the file if it is absent.
  explicit Database(const std::filesystem::path& file);

  /// `values` take the places of the question marks.
  template <class... Values>
  Cursor query(std::string_view sql, const Values&... values) {
    Cursor rows(handle_.get(), sql);
    (rows.bind(values), ...);
    return rows;
  }

  template <class... Values>
  void run(std::string_view sql, const Values&... values) {
    for (Cursor rows = query(sql, values...); rows.next();) continue;
  }

  /// The first column of the first row, or 0.
  template <class... Values>
  int64_t integer(std::string_view sql, const Values&... values) {
    Cursor rows = query(sql, values...);
    return rows.next() ? rows.integer(0) : 0;
  }

  /// Any number of statements, without values.
  void script(const std::string& sql);
  /// Commits all that `body` does, or none of it if that throws.
  void transaction(const std::function<void()>& body);

  /// By default, closing moves the write-ahead log into the file.
  void set_checkpoint_on_close(bool on);

 private:
  Handle<sqlite3*, sqlite3_close> handle_;
};

}  // namespace tandem
