"""`recil serve`: the station, which answers photos and is taught by its operator."""
