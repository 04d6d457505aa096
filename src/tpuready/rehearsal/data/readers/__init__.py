"""The libraries that read data. Each asks `resolve` about its paths, and takes made-up values from `generate`."""
