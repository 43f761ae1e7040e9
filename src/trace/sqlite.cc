#include "trace/sqlite.h"

#include <dlfcn.h>

#include <set>

#include "trace/error.h"

namespace cliffless::trace {
namespace {

constexpr int kNull = 5;
constexpr int kHasRow = 100;
constexpr int kDone = 101;
constexpr unsigned kReadOnly = 4;

template <class Function>
Function* find(const char* name) {
  static void* const library = dlopen("libsqlite3.so.0", RTLD_NOW);
  void* const function = library != nullptr ? dlsym(library, name) : nullptr;
  if (function == nullptr) {
    throw TraceError("reading it needs libsqlite3.so.0, of SQLite 3.36 or later");
  }
  return reinterpret_cast<Function*>(function);
}

struct Sqlite {
  int (*open)(const char*, void**) = find<int(const char*, void**)>("sqlite3_open");
  int (*close)(void*) = find<int(void*)>("sqlite3_close");
  using Deserialize = int(void*, const char*, const char*, std::int64_t, std::int64_t, unsigned);
  Deserialize* deserialize = find<Deserialize>("sqlite3_deserialize");
  using Prepare = int(void*, const char*, int, void**, const char**);
  Prepare* prepare = find<Prepare>("sqlite3_prepare_v2");
  int (*step)(void*) = find<int(void*)>("sqlite3_step");
  int (*finalize)(void*) = find<int(void*)>("sqlite3_finalize");
  int (*type)(void*, int) = find<int(void*, int)>("sqlite3_column_type");
  std::int64_t (*number)(void*, int) = find<std::int64_t(void*, int)>("sqlite3_column_int64");
  const char* (*text)(void*, int) = find<const char*(void*, int)>("sqlite3_column_text");
};

const Sqlite& sqlite() {
  static const Sqlite kSqlite;
  return kSqlite;
}

}  // namespace

bool Row::is_null(int column) const { return sqlite().type(statement_, column) == kNull; }

std::int64_t Row::number(int column) const { return sqlite().number(statement_, column); }

std::string_view Row::text(int column) const {
  const char* const characters = sqlite().text(statement_, column);
  return characters != nullptr ? characters : "";
}

Database::Database(std::string_view bytes) : connection_(nullptr, sqlite().close) {
  void* connection = nullptr;
  const int status = sqlite().open(":memory:", &connection);
  connection_.reset(connection);
  const std::int64_t size = std::ssize(bytes);
  const auto ignore = [](const Row&) {};
  // With this pragma, SQLite reads what there is of a file that is cut short.
  if (status != 0 ||
      sqlite().deserialize(connection, "main", bytes.data(), size, size, kReadOnly) != 0 ||
      !query("PRAGMA writable_schema = ON", ignore) ||
      !query("SELECT 1 FROM sqlite_master LIMIT 1", ignore)) {
    throw TraceError("the SQLite file is damaged; export it again");
  }
}

void Database::scan(const std::string& table, std::initializer_list<const char*> columns,
                    const std::function<void(const Row&)>& visit) {
  std::set<std::string, std::less<>> present;
  const std::string name = "'" + table + "'";
  is_damaged_ |= !query("SELECT c.name FROM sqlite_master m, pragma_table_info(" + name +
                            ") c WHERE m.type = 'table' AND m.rootpage > 0 AND m.name = " + name,
                        [&](const Row& row) { present.emplace(row.text(0)); });
  if (present.empty()) return;
  std::string sql = "SELECT ";
  for (const char* column : columns) {
    sql += present.contains(column) ? '"' + std::string(column) + "\"," : "NULL,";
  }
  sql.back() = ' ';
  is_damaged_ |= !query(sql + "FROM " + table, visit);
}

bool Database::query(const std::string& sql, const std::function<void(const Row&)>& visit) {
  void* statement = nullptr;
  if (sqlite().prepare(connection_.get(), sql.c_str(), -1, &statement, nullptr) != 0) return false;
  const std::unique_ptr<void, int (*)(void*)> owner(statement, sqlite().finalize);
  int status = 0;
  while ((status = sqlite().step(statement)) == kHasRow) visit(Row(statement));
  return status == kDone;
}

}  // namespace cliffless::trace
