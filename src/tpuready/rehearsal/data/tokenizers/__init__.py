"""Tokenizers over made-up vocabularies."""
