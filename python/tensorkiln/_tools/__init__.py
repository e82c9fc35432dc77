"""The subcommands of `kiln` as functions. Each runs the command's own code in this process (src/cli/caller.h)."""
