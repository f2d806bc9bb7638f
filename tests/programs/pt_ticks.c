// A library that lets Python read the TSC.
unsigned long long ticks(void);

unsigned long long ticks(void)
{
	return __builtin_ia32_rdtsc();
}
