"""The command line. Each command has a module here, which parses, calls and prints."""
