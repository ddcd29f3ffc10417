"""What every other layer uses: errors, dtypes, name parsing and the tracing state."""
