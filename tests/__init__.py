import os

# Before gRPC is imported. Its fork handlers can crash the child of a subprocess call.
os.environ.setdefault("GRPC_ENABLE_FORK_SUPPORT", "0")
os.environ.setdefault("GRPC_VERBOSITY", "NONE")
