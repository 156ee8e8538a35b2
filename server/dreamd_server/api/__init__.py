"""The gRPC service, access control, and the HTTP listener for probes and metrics."""
