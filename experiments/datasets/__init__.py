"""Tables: the public registry, users' own files, and their splits."""
