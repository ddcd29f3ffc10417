"""Plugins and their devices: discovery, lookup by name, settings and the fallback policy."""
