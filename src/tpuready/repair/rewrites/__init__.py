"""One rewrite a file, in a function `patches` that is marked with `@rewrite`."""
