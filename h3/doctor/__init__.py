"""`h3 doctor`: whether this machine will do, and how long a clip will take on it. Needs no weights and no network."""
