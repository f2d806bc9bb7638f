// A program with every kind of name, for the tests of symbol tables and patterns.
#include <cstdio>
#include <cstdlib>
#include <stdexcept>

#define KEPT __attribute__((noinline))

namespace shop
{
template <typename T> struct Cart {
	T sum;
	KEPT T total(int tax) const
	{
		return sum + static_cast<T>(tax);
	}
	KEPT bool operator<(const Cart &other) const
	{
		return sum < other.sum;
	}
};

namespace
{
KEPT int restock(int count, int fixed)
{
	return printf("%d %d\n", count, fixed);
}
} // namespace
} // namespace shop

static inline __attribute__((always_inline)) int only_inlined(int number)
{
	return printf("inlined %d\n", number); // The marked line.
}

extern "C" KEPT int handle_request(int number)
{
	if (number > 100)
		throw std::runtime_error("too large");
	return only_inlined(number) + 1;
}

extern "C" int __handle_alias(int) __attribute__((alias("handle_request"))); // NOLINT

int main(int argc, char **)
try {
	shop::Cart<int> whole{ argc }, other{ 2 };
	shop::Cart<double> real{ argc * 0.5 };
	printf("%d %f %d\n", whole.total(argc), real.total(argc), whole < other);
	return handle_request(argc) + shop::restock(argc, 7) < 0;
} catch (const std::exception &) {
	return 1;
}
