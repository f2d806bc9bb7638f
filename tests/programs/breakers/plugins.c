// Loads libplugin.so and libother.so, both made from plugin.c, through a RUNPATH of $ORIGIN.
#include <dlfcn.h>
#include <pthread.h>
#include <sys/wait.h>
#include <unistd.h>

#include "scenario.h"

static TRACED void *use_plugin(void *name)
{
	void *library = dlopen(name, RTLD_LAZY);
	CHECK(library != NULL);
	long (*entry)(long (*)(long)) = dlsym(library, "plugin_entry");
	printf("%ld\n", entry(leaf));
	CHECK(dlclose(library) == 0);
	return NULL;
}

static void expect_uses(int count)
{
	expect_under("plugin_entry", "use_plugin", count);
	expect_under("leaf", "plugin_entry", count);
	expect_under("plugin_helper", "plugin_entry", count);
	expect_under("plugin_helper", "plugin_load", count);
	expect_under("plugin_helper", "plugin_unload", count);
}

SCENARIO(loads_again_and_again)
{
	printf("%p\n", dlopen("libabsent.so", RTLD_NOW));
	for (int i = 0; i < 6; i++)
		use_plugin(i % 3 == 2 ? "libother.so" : "libplugin.so");
	expect_uses(6);
}

SCENARIO(loads_in_a_thread)
{
	pthread_t thread;
	CHECK(pthread_create(&thread, NULL, use_plugin, "libplugin.so") == 0);
	pthread_join(thread, NULL);
	expect_uses(1);
}

SCENARIO(loads_in_a_child)
{
	pid_t child = fork();
	if (child == 0) {
		use_plugin("libother.so");
		_exit(0);
	}
	waitpid(child, NULL, 0);
	use_plugin("libplugin.so");
	expect_uses(2);
}

static TRACED void *use_plugin_quietly(void *name)
{
	for (int i = 0; i < 5; i++) {
		void *library = dlopen(name, RTLD_NOW);
		CHECK(library != NULL);
		((long (*)(long (*)(long)))dlsym(library, "plugin_entry"))(leaf);
		dlclose(library);
	}
	return NULL;
}

SCENARIO(loads_in_many_threads)
{
	pthread_t threads[4];
	for (int i = 0; i < 4; i++)
		pthread_create(&threads[i], NULL, use_plugin_quietly,
			       i % 2 ? "libplugin.so" : "libother.so");
	for (int i = 0; i < 4; i++)
		pthread_join(threads[i], NULL);
	expect_under("plugin_entry", "use_plugin_quietly", 20);
	expect_under("leaf", "plugin_entry", 20);
}

SCENARIO(loads_into_a_new_namespace)
{
	void *library = dlmopen(LM_ID_NEWLM, "libplugin.so", RTLD_NOW);
	CHECK(library != NULL);
	printf("%ld\n", ((long (*)(long (*)(long)))dlsym(library, "plugin_entry"))(leaf));
	expect_under("leaf", "plugin_entry", 1);
}
