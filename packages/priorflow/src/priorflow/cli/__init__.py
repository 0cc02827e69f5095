"""The `priorflow` command, and the reading and writing of users' files."""
