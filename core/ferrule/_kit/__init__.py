"""The vendor kit: making, auditing and diagnosing plugins."""
