// The build's own tool that turns the commands' option tables into documents, on stdout.
#pragma once

#include "cli/command.h"

// `page` is docs/commands.md, whose part above the generated one is written by hand.
void print_markdown(const char *page);
void print_manual(const char *page); // For scdoc.

void print_bash_completion(void);
void print_zsh_completion(void);
