"""Sessions in use: locks, the cache, and the step from a request to the rules to the store."""
