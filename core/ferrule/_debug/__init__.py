"""Checking mode, which compares each launch on a device with the CPU."""
