"""The `priorflow` command."""
