"""Who may call, and whose sessions they get. Every door asks here."""
