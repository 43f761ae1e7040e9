#pragma once

// A database in memory. The system's libsqlite3.so.0 is opened on first use, since a manylinux
// wheel may not link it. Failures throw TraceError.

#include <cstdint>
#include <functional>
#include <memory>
#include <string>
#include <string_view>

namespace cliffless::trace {

class Row {
 public:
  explicit Row(void* statement) : statement_(statement) {}

  bool is_null(int column) const;
  std::int64_t number(int column) const;
  std::string_view text(int column) const;

 private:
  void* statement_;
};

class Database {
 public:
  // The bytes must outlast it.
  explicit Database(std::string_view bytes);

  // Does nothing if there is no such table, and gives null for a column that it lacks. A view,
  // which could run for ever, does not count.
  void scan(const std::string& table, std::initializer_list<const char*> columns,
            const std::function<void(const Row&)>& visit);

  bool is_damaged() const { return is_damaged_; }  // A scan has ended early.

 private:
  bool query(const std::string& sql, const std::function<void(const Row&)>& visit);

  std::unique_ptr<void, int (*)(void*)> connection_;
  bool is_damaged_ = false;
};

}  // namespace cliffless::trace
