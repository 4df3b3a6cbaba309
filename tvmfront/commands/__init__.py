"""The subcommands of `tvmfront`. Each module adds its own to the parser."""
