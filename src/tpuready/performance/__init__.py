"""How long a step and a whole run take, and which TPU to choose. All of it is estimated."""
