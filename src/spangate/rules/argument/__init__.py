"""Rules about arguments that are invalid, rejected or not the expected ones."""
