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

class Database;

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
  Cursor(const Database& database, std::string_view sql);

  void bind(std::string_view text);
  void bind(double number);
  void bind(int64_t number);
  void bind(int number) { bind(int64_t{number}); }

  const Database* database_;
  Handle<sqlite3_stmt*, sqlite3_finalize> statement_;
  int bound_ = 0;
};

/// For one thread at a time.
class Database {
 public:
  enum class Mode { ReadOnly, CreateIfAbsent };
  /// Is told of each failure before it is thrown. Damage `is_lasting`, and a full disk is not.
  using OnFault = std::function<void(const std::string& message, bool is_lasting)>;

  explicit Database(const std::filesystem::path& file, Mode mode = Mode::CreateIfAbsent);

  void watch(OnFault on_fault) { on_fault_ = std::move(on_fault); }

  /// `values` take the places of the question marks.
  template <class... Values>
  Cursor query(std::string_view sql, const Values&... values) {
    Cursor rows(*this, sql);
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
  /// Ends a transaction, if SQLite has not done so after an error.
  void roll_back() noexcept;

  /// By default, closing moves the write-ahead log into the file.
  void set_checkpoint_on_close(bool on);
  /// Moves the write-ahead log into the file, and empties it. Returns false if a reader is in the way.
  bool empty_log();
  /// Whether its file has been deleted, renamed or replaced.
  bool has_moved() const;

 private:
  friend class Cursor;
  void check(int status) const;

  Handle<sqlite3*, sqlite3_close> handle_;
  OnFault on_fault_;
};

}  // namespace tandem
