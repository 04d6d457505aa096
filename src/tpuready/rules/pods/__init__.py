"""Hosts that do not do the same."""
