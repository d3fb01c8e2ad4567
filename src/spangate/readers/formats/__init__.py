"""One file per format. Each `Reader` here is found by its file, with no list to edit."""
