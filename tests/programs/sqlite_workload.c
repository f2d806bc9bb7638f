// sqlite_workload ROWS [ROUNDS]: fills, indexes and queries a database in memory.
//
// The calls grow in step with ROWS and are the same in every run. Each round prints a checksum;
// when ROUNDS is given, the nanoseconds it took follow. 0 rounds means no end, and `asked` one
// for each byte of input.
#include <inttypes.h>
#include <sqlite3.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

enum {
	BATCH_ROWS = 10000
};

static void check(sqlite3 *db, int status, int expected)
{
	if (status == expected)
		return;
	fprintf(stderr, "sqlite: %s\n", sqlite3_errmsg(db));
	exit(1);
}

static sqlite3_stmt *prepare(sqlite3 *db, const char *sql)
{
	sqlite3_stmt *statement;
	check(db, sqlite3_prepare_v2(db, sql, -1, &statement, NULL), SQLITE_OK);
	return statement;
}

static void insert_orders(sqlite3 *db, long rows)
{
	sqlite3_stmt *insert = prepare(db, "insert into orders values (?, ?, ?)");
	for (long i = 0; i < rows; i++) {
		char customer[32];
		snprintf(customer, sizeof(customer), "customer %ld", i * 7919 % 1009);
		sqlite3_bind_int64(insert, 1, i);
		sqlite3_bind_text(insert, 2, customer, -1, SQLITE_TRANSIENT);
		sqlite3_bind_int64(insert, 3, i * 31 % 997);
		check(db, sqlite3_step(insert), SQLITE_DONE);
		sqlite3_reset(insert);
	}
	sqlite3_finalize(insert);
}

static uint64_t query(sqlite3 *db, const char *sql)
{
	sqlite3_stmt *select = prepare(db, sql);
	uint64_t checksum = 0;
	while (sqlite3_step(select) == SQLITE_ROW)
		checksum = checksum * 31 + sqlite3_column_int64(select, 0);
	check(db, sqlite3_finalize(select), SQLITE_OK);
	return checksum;
}

static uint64_t run_batch(long rows)
{
	sqlite3 *db = NULL;
	int status = sqlite3_open(":memory:", &db);
	check(db, status, SQLITE_OK);
	query(db, "create table orders (id integer primary key, customer text, amount integer)");
	query(db, "create index by_customer on orders (customer)");
	query(db, "begin");
	insert_orders(db, rows);
	query(db, "commit");
	query(db, "update orders set amount = amount + 1 where id % 3 = 0");
	uint64_t checksum = query(db, "select sum(amount) from orders group by customer");
	checksum += query(db, "select id from orders where customer like '%7%' order by amount");
	query(db, "delete from orders where amount < 200");
	checksum += query(db, "select count(*) from orders");
	sqlite3_close(db);
	return checksum;
}

static int64_t now_ns(void)
{
	struct timespec now;
	clock_gettime(CLOCK_MONOTONIC, &now);
	return now.tv_sec * 1000000000 + now.tv_nsec;
}

int main(int argc, char **argv)
{
	long rows = argc > 1 ? strtol(argv[1], NULL, 10) : 1000;
	long rounds = argc > 2 ? strtol(argv[2], NULL, 10) : 1;
	int asked = argc > 2 && strcmp(argv[2], "asked") == 0;
	for (long round = 0; round < rounds || rounds == 0; round++) {
		if (asked && getchar() == EOF)
			break;
		int64_t start_ns = now_ns();
		uint64_t checksum = 0;
		for (long left = rows; left > 0; left -= BATCH_ROWS)
			checksum += run_batch(left < BATCH_ROWS ? left : BATCH_ROWS);
		printf("%" PRIu64, checksum);
		if (argc > 2)
			printf(" %" PRId64, now_ns() - start_ns);
		printf("\n");
		fflush(stdout);
	}
	return 0;
}
