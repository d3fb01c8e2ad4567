"""One file per instrumentation. Each `Dialect` here is found by its file, with no list to edit."""
