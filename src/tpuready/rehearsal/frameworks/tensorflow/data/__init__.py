"""Distributed data sets and their iterators."""
