"""What `spangate demo` runs: a small agent that fixes bugs, with no key and no network."""
