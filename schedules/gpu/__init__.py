"""What each kind of stage does on a GPU. `launches.py` picks among them."""
