"""Running a borrowed module: hooks, devices, batch sizes, workers and the cache."""
