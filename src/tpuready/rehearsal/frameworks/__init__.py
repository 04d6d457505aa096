"""The adapters of the frameworks."""
