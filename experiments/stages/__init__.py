"""The five stages. Each reads the outputs of those before it and writes one folder."""
