"""Running the user's module without changing it: hooks, devices, batching, workers and a cache."""
