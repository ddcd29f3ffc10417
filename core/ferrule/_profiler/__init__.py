"""The profiler: per-op records, their summary table and the Chrome trace."""
