"""dreamd for agent frameworks. Each adapter needs its framework, so none is imported here."""
