"""What is worth knowing of a data set before it is learned."""
