"""Model files: writing, checking, and opening those of earlier versions."""
