"""Linux's rules that make the view safe: what the redirects miss, the kernel denies."""
