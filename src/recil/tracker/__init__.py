"""Records a run that the user's own code trains: `recil.track` and `recil track`."""
