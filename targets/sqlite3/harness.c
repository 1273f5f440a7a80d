// Runs the input as SQL statements on an empty database in memory, with no files, clock or entropy.
#include "harness.h"

#include <sqlite3.h>
#include <stdlib.h>
#include <string.h>

#define MAX_INPUT_BYTES (1 << 16)
#define MAX_HEAP_BYTES (64 << 20)
#define MAX_VALUE_BYTES 50000
#define STEPS_PER_TICK 100
#define MAX_TICKS 1000

static int refuse_open(sqlite3_vfs *vfs, const char *name, sqlite3_file *file, int flags, int *out_flags) {
  file->pMethods = NULL;
  return SQLITE_CANTOPEN;
}

static int refuse_delete(sqlite3_vfs *vfs, const char *name, int sync) { return SQLITE_IOERR_DELETE; }

static int find_nothing(sqlite3_vfs *vfs, const char *name, int flags, int *found) {
  *found = 0;
  return SQLITE_OK;
}

static int keep_path(sqlite3_vfs *vfs, const char *name, int capacity, char *path) {
  sqlite3_snprintf(capacity, path, "%s", name);
  return SQLITE_OK;
}

static int fixed_entropy(sqlite3_vfs *vfs, int count, char *bytes) {
  memset(bytes, 1, count);
  return count;
}

static int never_sleep(sqlite3_vfs *vfs, int microseconds) { return microseconds; }

static int fixed_time(sqlite3_vfs *vfs, double *julian_day) {
  *julian_day = 2460000.5;
  return SQLITE_OK;
}

static sqlite3_vfs sealed_vfs = {
    .iVersion = 1,
    .szOsFile = sizeof(sqlite3_file),
    .mxPathname = 512,
    .zName = "sealed",
    .xOpen = refuse_open,
    .xDelete = refuse_delete,
    .xAccess = find_nothing,
    .xFullPathname = keep_path,
    .xRandomness = fixed_entropy,
    .xSleep = never_sleep,
    .xCurrentTime = fixed_time,
};

// These pragmas set state of the process, which would outlive the input.
static int authorize(void *context, int action, const char *name, const char *value, const char *database,
                     const char *trigger) {
  if (action != SQLITE_PRAGMA) return SQLITE_OK;
  int global = !sqlite3_strlike("%heap_limit", name, 0) || !sqlite3_strlike("%store_directory", name, 0);
  return global ? SQLITE_DENY : SQLITE_OK;
}

static int out_of_ticks(void *ticks) { return ++*(int *)ticks > MAX_TICKS; }

static void run_statements(sqlite3 *database, const char *sql) {
  int ticks = 0;
  sqlite3_progress_handler(database, STEPS_PER_TICK, out_of_ticks, &ticks);
  while (*sql && ticks <= MAX_TICKS) {
    sqlite3_stmt *statement = NULL;
    const char *rest = sql;
    sqlite3_prepare_v2(database, sql, -1, &statement, &rest);
    while (statement && sqlite3_step(statement) == SQLITE_ROW) {
      for (int i = 0; i < sqlite3_column_count(statement); i++) sqlite3_column_text(statement, i);
    }
    sqlite3_finalize(statement);
    if (rest <= sql) break;
    sql = rest;
  }
  sqlite3_progress_handler(database, 0, NULL, NULL);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
  if (size > MAX_INPUT_BYTES) return 0;
  if (sqlite3_vfs_find(NULL) != &sealed_vfs) {
    sqlite3_vfs_register(&sealed_vfs, 1);
    sqlite3_hard_heap_limit64(MAX_HEAP_BYTES);
  }
  sqlite3_randomness(0, NULL);  // restarts the generator
  char *sql = calloc(1, size + 1);
  sqlite3 *database;
  if (!sql || sqlite3_open(":memory:", &database) != SQLITE_OK) abort();
  memcpy(sql, data, size);
  sqlite3_limit(database, SQLITE_LIMIT_LENGTH, MAX_VALUE_BYTES);
  sqlite3_limit(database, SQLITE_LIMIT_LIKE_PATTERN_LENGTH, 250);
  sqlite3_limit(database, SQLITE_LIMIT_VDBE_OP, 25000);
  sqlite3_set_authorizer(database, authorize, NULL);
  run_statements(database, sql);
  sqlite3_close(database);
  free(sql);
  return 0;
}
