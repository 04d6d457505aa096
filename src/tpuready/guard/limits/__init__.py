"""Keeping a check within this machine's memory and disk."""
