"""One module for each module of `commands`, with a `show_NAME` for each command."""
