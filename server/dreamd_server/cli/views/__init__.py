"""How the commands look in a terminal. Commands import these late, because rich is slow to load."""
