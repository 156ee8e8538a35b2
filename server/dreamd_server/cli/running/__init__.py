"""`dreamd run`. A run owns its listening sockets, and lends them to the holder: the process that has the store."""
