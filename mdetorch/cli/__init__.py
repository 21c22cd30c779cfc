"""The command-line interface. Each subcommand is a module with a `run_command(arguments) -> int` function."""
