"""The audit: measurements of what a command is about to write, a few seconds at a time."""
