"""The thread pool that turns segments into checkpoints: claim, draft, build, commit."""
