// The library that plugins.c loads.
static __thread volatile long calls;

__attribute__((noinline)) long plugin_helper(long value)
{
	return value + ++calls;
}

long plugin_entry(long (*callback)(long))
{
	return callback(plugin_helper(1)) + 1;
}

__attribute__((constructor)) void plugin_load(void)
{
	calls += plugin_helper(0);
}

__attribute__((destructor)) void plugin_unload(void)
{
	calls += plugin_helper(0);
}
