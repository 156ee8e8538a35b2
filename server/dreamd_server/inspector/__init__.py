"""The door of `dreamd ui`: a page, and the reads of a sidecar that fill it. It holds no rule."""
