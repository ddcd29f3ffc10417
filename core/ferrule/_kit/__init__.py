"""The vendor kit: scaffolding, auditing and diagnosing plugins."""
