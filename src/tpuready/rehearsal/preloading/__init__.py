"""Imports that a warm child makes before it knows its program, and the record of those that a program makes."""
