"""The ABI gate: reads the public headers, applies the ABI rules and compares with snapshots."""
