// Runs one small query again and again, with a system call between the rounds to tell them apart.
#include <sqlite3.h>
#include <unistd.h>

static void query(sqlite3 *database)
{
	const char *text = "select count(*), max(name) from items where id % 3 = 1";
	if (sqlite3_exec(database, text, NULL, NULL, NULL) != SQLITE_OK)
		_exit(1);
}

void rounds(sqlite3 *database, int count);

__attribute__((noinline)) void rounds(sqlite3 *database, int count)
{
	for (int i = 0; i < count; i++) {
		getppid();
		if (i + 1 < count)
			query(database);
	}
	_exit(0);
}

int main(int argc, char **argv)
{
	sqlite3 *database;
	if (sqlite3_open(":memory:", &database) != SQLITE_OK)
		return 1;
	sqlite3_exec(database,
		     "create table items as with recursive n(id) as (select 1 union all "
		     "select id + 1 from n where id < 100) select id, 'item ' || id as name from n",
		     NULL, NULL, NULL);
	query(database);
	getppid();
	volatile int count = 2;
	rounds(database, count);
}
