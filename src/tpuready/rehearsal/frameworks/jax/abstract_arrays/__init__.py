"""Keeping large arrays from taking memory."""
