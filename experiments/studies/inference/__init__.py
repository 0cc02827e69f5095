"""How right `flows` and `flows.inference` are, beside exact answers and their peers."""

EXPERIMENT = "priorflow-inference"
