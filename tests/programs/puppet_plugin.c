// A library for puppet.c to load.
int plugin_work(int value)
{
	return value * 2 + 1000000;
}
