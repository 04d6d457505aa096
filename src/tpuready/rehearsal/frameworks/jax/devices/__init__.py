"""The devices that pass for a TPU's cores, and what must come before they start."""
