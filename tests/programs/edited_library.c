// edited_library LIBRARY EDITED KEPT: maps the library by hand, and changes what the function at
// the first address returns. Then it loads another library, and prints what both functions return.
// Built with -DLIBRARY, this file is the first library.
#include <dlfcn.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>

#ifdef LIBRARY
// In assembly, so that the number is where main() looks for it: beyond the bytes of the entry's
// jump.
#define FUNCTION(name)                                                             \
	".text; .p2align 4; .globl " name "; .type " name ", @function; " name ":" \
	".rept 8; xor %ecx, %ecx; .endr; mov $1, %eax;"                            \
	".rept 8; xor %ecx, %ecx; .endr; ret; .size " name ", . - " name ";"
__asm__(FUNCTION("edited") FUNCTION("kept"));
#else
enum {
	NUMBER_AT = 17,
	MAPPED_BYTES = 64 << 10,
};

int main(int argc, char **argv)
{
	int fd = argc == 4 ? open(argv[1], O_RDONLY) : -1;
	char *image = mmap(NULL, MAPPED_BYTES, PROT_READ | PROT_WRITE, MAP_PRIVATE, fd, 0);
	if (image == MAP_FAILED)
		return 2;
	char *edited = image + strtol(argv[2], NULL, 16), *kept = image + strtol(argv[3], NULL, 16);
	edited[NUMBER_AT] = 2;
	if (mprotect(image, MAPPED_BYTES, PROT_READ | PROT_EXEC) || !dlopen("libm.so.6", RTLD_NOW))
		return 2;
	printf("%d %d\n", ((int (*)(void))edited)(), ((int (*)(void))kept)());
	return 0;
}
#endif
