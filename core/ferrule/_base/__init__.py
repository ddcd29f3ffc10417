"""What every other layer uses: errors, dtypes, name parsing, tracing state, cache registry."""
