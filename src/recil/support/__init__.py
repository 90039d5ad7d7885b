"""What a person sees while recil works."""
