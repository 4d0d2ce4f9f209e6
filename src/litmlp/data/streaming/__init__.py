"""Tables that are too large for memory. docs/large_tables.md explains the steps."""
