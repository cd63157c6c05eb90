"""The `clean` command: remove selected sources from a recording."""
