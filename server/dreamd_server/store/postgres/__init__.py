"""The PostgreSQL store, which any number of servers may share. It needs the `postgres` extra."""
